"""The comment on a pull request, against a stand-in written from GitHub's REST API docs."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from gpumatrix.model import Finding, FindingKind, RunKind
from gpumatrix.store import Store
from tests.report.helpers import cli
from tests.store.samples import NASTY, add_run, result

BOT, PERSON = {"login": "github-actions[bot]", "type": "Bot"}, {"login": "me", "type": "User"}
AUTHORS = {"Bearer job": BOT, "Bearer fork": BOT, "Bearer personal": PERSON}


class GitHub(BaseHTTPRequestHandler):
    def do_GET(self):
        status, content = self.answer()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass

    def answer(self):
        url, comments = urlsplit(self.path), self.server.comments
        given = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        token = self.headers["Authorization"]
        if token not in AUTHORS:
            return 401, {"message": "Bad credentials"}
        if url.path == "/user":
            return (200, PERSON) if AUTHORS[token] is PERSON else (403, {})
        if self.command != "GET" and token == "Bearer fork":
            return 403, {"message": "Resource not accessible by integration"}
        if self.command != "GET" and len(given["body"]) > 65536:
            return 422, {"message": "Validation Failed"}
        if url.path == "/repos/org/kernels/issues/7/comments" and self.command == "GET":
            query = {key: int(values[0]) for key, values in parse_qs(url.query).items()}
            size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
            return 200, comments[(page - 1) * size : page * size]
        if url.path == "/repos/org/kernels/issues/7/comments" and self.command == "POST":
            comments.append({"id": len(comments), "user": AUTHORS[token], **given})
            return 201, comments[-1]
        found = re.fullmatch(r"/repos/org/kernels/issues/comments/(\d+)", url.path)
        if found and self.command == "PATCH":
            comments[int(found[1])] |= given
            return 200, comments[int(found[1])]
        return 404, {"message": "Not Found"}


@pytest.fixture
def comments(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.comments = []
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        for name in ("GITHUB_EVENT_PATH", "GPUMATRIX_PULL_REQUEST"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITHUB_REPOSITORY", "org/kernels")
        monkeypatch.setenv("GITHUB_REF", "refs/pull/7/merge")
        monkeypatch.setenv("GITHUB_TOKEN", "job")
        yield server.comments
        server.shutdown()
        thread.join()


@pytest.fixture
def report(tmp_path):
    def report(outcome, **more):
        with Store.open(str(tmp_path)) as store:
            add_run(store, [result(outcome=outcome, message=NASTY + " @everyone")], **more)
        return cli("report", "-q", "--exit-code", "--github-comment", "--store", tmp_path)

    return report


@pytest.mark.parametrize("token", ["job", "personal"])
def test_one_comment_appears_with_a_failure_and_follows_the_verdict(
    comments, report, monkeypatch, token
):
    monkeypatch.setenv("GITHUB_TOKEN", token)
    assert (report("passed"), comments) == ((0, ""), [])
    for outcome, word in [("failed", "FAIL"), ("crashed", "crashed"), ("passed", "PASS")]:
        report(outcome)
        (comment,) = comments
        assert word in comment["body"]


def test_it_is_found_among_many_and_a_copy_of_it_is_left_alone(comments, report):
    report("failed")
    stranger = {"login": "other", "type": "User"}
    ours = comments.pop()
    comments += [ours | {"id": number, "user": stranger} for number in range(205)]
    comments.append(ours | {"id": 205})
    report("passed")
    assert ["PASS" in comment["body"] for comment in comments] == [False] * 205 + [True]


def test_a_green_profile_does_not_overwrite_a_red_one(comments, report):
    report("failed", profile="gpu")
    report("passed", profile="lint")
    assert ["FAIL" in comment["body"] for comment in comments] == [True]


def test_a_refusal_is_a_warning_that_leaves_the_exit_code(comments, report, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "fork")
    code, output = report("failed")
    assert (code, comments) == (1, [])
    assert "org/kernels#7: 403" in output and "pull-requests: write" in output


@pytest.mark.parametrize(
    ("event", "posted"),
    [
        ({"pull_request": {"number": 7}}, 1),
        ({"workflow_run": {"pull_requests": [{"number": 7}]}}, 1),
        ({"ref": "refs/heads/main"}, 0),
    ],
)
def test_the_event_names_the_pull_request(comments, report, monkeypatch, tmp_path, event, posted):
    (tmp_path / "event.json").write_text(json.dumps(event))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    monkeypatch.setenv("GITHUB_REF", "refs/heads/main")
    assert (report("failed")[0], len(comments)) == (1, posted)


@pytest.mark.parametrize("name", ["GITHUB_TOKEN", "GITHUB_REPOSITORY"])
def test_a_missing_variable_is_named(comments, report, monkeypatch, name):
    monkeypatch.delenv(name)
    code, output = report("failed")
    assert code == 2 and name in output


def test_a_passing_gate_comments_on_tests_that_no_longer_run(comments, tmp_path):
    lost = Finding(FindingKind.NO_LONGER_RUN, "t.py::test_fp8", "H100", "unit", "now skipped")
    with Store.open(str(tmp_path)) as store:
        store.add_findings(add_run(store, [result()], kind=RunKind.GATE).id, [lost])
    assert cli("report", "-q", "--exit-code", "--github-comment", "--store", tmp_path)[0] == 0
    assert ["test_fp8" in comment["body"] for comment in comments] == [True]
