"""The pages as HTML, and the server around them."""

import base64
import signal
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from gpumatrix.errors import UsageError
from gpumatrix.metrics.exporter import Exporter
from gpumatrix.model import Run
from gpumatrix.store import Store, pruning
from gpumatrix.web import app
from gpumatrix.web.access import TOKEN_VARIABLE, Access
from tests.report import scenes
from tests.report.helpers import Figures, cli, fetch, serve_command, served
from tests.store.samples import NASTY, add_run, result


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self._words = set(), [], []
        self.feed(html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self._words.append(data)


@pytest.fixture
def page(store):
    pages = app.WebApp(store.location, Exporter())

    def get(path="/", **query):
        response = pages.get(f"{path}?{urlencode(query)}")
        assert response.status == 200, response.body
        return Document(response.body.decode()).text

    yield get
    pages.close()


@pytest.mark.slow
def test_every_link_leads_to_a_page_and_no_text_becomes_markup(any_store, location):
    pruning.prune(any_store, [scenes.eventful(any_store).id])
    scenes.nightlies(any_store), scenes.eventful(any_store), scenes.gate(any_store)
    scenes.hostile(any_store), scenes.hostile(any_store, "x'\"><img src=x>&", simulated=True)
    any_store.begin_run(Run())
    pages, waiting, shapes = app.WebApp(location, Exporter()), ["./"], set()
    while waiting:
        link = urlsplit(waiting.pop())
        asked = dict(parse_qsl(link.query, errors="surrogatepass"))
        # One link of each shape for each run, and one nightly for all.
        run = 15 if 1 < int(asked.get("run", 0)) < 16 else int(asked.get("run", 0))
        shape = link.path, run, *asked
        if link.scheme or not link.path or shape in shapes:  # no path: a place on the same page
            assert link.scheme in ("", "https", "data")
            continue
        shapes.add(shape)
        response = pages.get(f"{link.path[1:]}?{link.query}")
        assert response.status == 200, link
        if response.content_type.startswith("text/html"):
            document = Document(response.body.decode())
            assert "img" not in document.tags
            assert "\0" not in document.text
            waiting += document.links
    pages.close()
    assert {shape[0][1:] for shape in shapes} >= set(app.PAGES)


def test_the_first_page_prefers_a_whole_real_run_and_names_a_later_one(store, page):
    assert "No runs yet" in page()
    add_run(store, [result()], simulated=True)
    assert "SIMULATED: the devices" in page()
    add_run(store, [result()], partial=True)
    assert "Run 2 ✓ pass default:partial" in page()
    add_run(store, [result()])
    add_run(store, [result(outcome="failed")], simulated=True)
    assert "Latest: run 4, default:simulated ✕ fail Run 3 ✓ pass" in page()
    assert "SIMULATED" not in page()
    for path in ("/", "/pool", "/rules", "/benchmarks"):
        assert "SIMULATED: the devices" in page(path, profile="default:simulated")


@pytest.mark.parametrize(
    ("query", "tests"),
    [
        ({}, 420),
        ({"q": "MM[00 x"}, 10),
        ({"q": "sigsegv"}, 1),
        ({"q": "%"}, 0),
        ({"q": NASTY.replace("\ud800", "")}, 0),
        ({"suite": "speed"}, 1),
        ({"hardware": "H100", "outcome": "failing"}, 2),
        ({"outcome": "skipped"}, 1),
        ({"rule": "carveout"}, 1),
        ({"cause": scenes.MISALIGNED}, 412),
    ],
)
@pytest.mark.slow
def test_filters(store, page, query, tests):
    scenes.eventful(store)
    assert f"Tests {tests} " in page(**query)


def test_a_group_of_failures_comes_with_a_rule_for_it(store, page):
    scenes.eventful(store)
    assert "when: {hardware: 'B200'} expect: fail" in page(cause=scenes.MISALIGNED)


def test_failures_come_first_and_pages_follow(store, page):
    add_run(store, [*(result(f"t::a{i:03}") for i in range(150)), result("t::z", "failed")])
    listing = page(suite="unit")
    assert listing.index("t::z") < listing.index("t::a000")
    assert "t::a098" in listing
    assert "t::a099" not in listing
    assert "t::a099" in page(page=2)


def test_a_test_shows_its_attempts_rule_and_command(store, page):
    scenes.eventful(store)
    victim = page("/test", suite="unit", test="t/test_state.py::test_victim")
    assert "Attempt 1 ✕ failed" in victim
    assert "traceback of t/test_state.py::test_victim" in victim
    assert "Attempt 2 ✓ passed" in victim
    assert "t/test_state.py::test_seed t/test_state.py::test_victim --in-order" in victim
    expected = page("/test", suite="unit", test="t/test_sm.py::test_sm")
    assert "Rule carveout Blackwell ignores it." in expected
    assert "gpumatrix run --suite unit t/test_sm.py::test_sm --hardware B200" in expected


def test_rules_say_when_they_last_fired(store, page):
    add_run(store, [result(outcome="xfailed", rule="old-bug")])
    add_run(store, [result(outcome="xfailed", rule="old-bug")], simulated=True)
    scenes.eventful(store)
    stale, needed = page("/rules").split("carveout")
    assert "old-bug ! stale" in stale
    assert "1 xpassed on H100 last fired run 1," in stale
    assert "1 xfailed on B200 last fired run 3," in needed


def test_a_benchmark_shows_its_change_and_keeps_simulated_points_out(store, page):
    scenes.nightlies(store)
    scenes.nightlies(store, 2, simulated=True)
    text = page("/benchmark", suite="speed", test=scenes.SPEED)
    assert "H100 14 110 us" in text
    assert "% step" in text
    assert "0707070707..0808080808" in text


def test_a_gate_shows_base_against_head(store, page):
    text = page("/gate", run=scenes.gate(store).id)
    assert "✕ slower 100 us 105 us +5.0%+4.0% to +6.0%" in text
    assert text.index("New failures") < text.index("Slower")


@pytest.mark.parametrize("tests", [30, 2500])
def test_the_pool_shows_how_busy_each_device_was(any_store, location, tests):
    step = 30 / tests
    run = add_run(
        any_store,
        [result(f"t{i}", started=1e9 + i * step, duration=step) for i in range(tests)],
        started=1e9,
    )
    with served(location) as url:
        html = fetch(f"{url}/pool?run={run.id}")[1]
    assert f" {tests:,} 50%" in Document(html).text
    assert html.count('class="ran"') <= 400


@pytest.mark.parametrize(
    "target",
    ["/nope", "/?run=9", "/?run=x", "/?run=" + "9" * 40, "/?page=-1", "/?profile=x", "/?q=%ff",
     "/test", "/test?suite=unit&test=%00", "/gate?run=1", "/benchmark?suite=unit&test=t",
     "/static/../app.py", "/runs?before=%C2%B2"],
)  # fmt: skip
def test_a_wrong_address_is_not_found(store, target):
    add_run(store, [result("t")])
    with served(store.location) as url:
        assert fetch(url + target)[0] == 404


def test_the_server_only_reads(store):
    add_run(store, [result()])
    with served(store.location) as url:
        assert [fetch(url, method=m)[0] for m in ("HEAD", "POST", "PUT", "DELETE")] == [
            200,
            501,
            501,
            501,
        ]


def test_serving_needs_no_right_to_write(postgres_url):
    with Store.open(postgres_url) as store:
        scenes.eventful(store)
    with served(f"{postgres_url}%20-cdefault_transaction_read_only%3Don") as url:
        assert [fetch(url + path)[0] for path in ("/", "/metrics", "/pool")] == [200] * 3


def test_a_token_guards_all_but_the_health_check(store):
    def basic(password):
        return {"Authorization": "Basic " + base64.b64encode(f"me:{password}".encode()).decode()}

    with served(store.location, token="sésame") as url:
        for path in ("/", "/metrics", "/static/pages.js"):
            for wrong in (
                {},
                basic("sésam"),
                {"Authorization": "Basic ="},
                {"Authorization": "Bearer "},
            ):
                assert fetch(url + path, wrong)[0] == 401
            assert fetch(url + path, basic("sésame"))[0] == 200
            assert fetch(url + path, {"Authorization": "Bearer sésame".encode()})[0] == 200
        assert fetch(f"{url}/healthz") == (200, "ok\n")


def test_without_a_token_only_loopbacks_own_names_are_answered(store):
    with served(store.location) as url:
        hosts = ("localhost:1", "[::1]:1", "other.example", "127.0.0.1.example")
        assert [fetch(url, {"Host": host})[0] for host in hosts] == [200, 200, 403, 403]


def test_any_bind_but_loopback_needs_a_token_or_an_opt_out(tmp_path, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, " ")
    with pytest.raises(UsageError, match="is set, and empty"):
        Access.choose("127.0.0.1", None, False)
    assert Access.choose("127.0.0.1", None, True).token is None
    monkeypatch.delenv(TOKEN_VARIABLE)
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "gpu-box"):
        with pytest.raises(UsageError, match="other machines could read"):
            Access.choose(host, None, False)
        assert Access.choose(host, None, True).refusal("gpu-box", "") is None
    file = tmp_path / "token"
    for content, cause in ((None, "No such file"), ("\n", "not one line")):
        if content:
            file.write_text(content)
        with pytest.raises(UsageError, match=cause):
            Access.choose("127.0.0.1", file, False)
    file.write_text("from-file\n")
    monkeypatch.setenv(TOKEN_VARIABLE, "from-environment")
    assert Access.choose("0.0.0.0", file, False).token == "from-file"
    assert Access.choose("0.0.0.0", None, False).token == "from-environment"


def test_the_command_waits_for_a_store_and_ends_cleanly(tmp_path):
    location = str(tmp_path / "later")
    with serve_command("--store", location) as (process, said):
        assert said["pages"].startswith("http://127.0.0.1:")
        assert "No runs yet" in fetch(said["pages"])[1]
        assert not (tmp_path / "later").exists()
        with Store.open(location) as store:
            add_run(store, [result()])
        assert Figures(fetch(said["metrics"])[1]).one("tests", outcome="passed") == 1
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0


def test_a_taken_port_and_a_missing_prometheus_are_clear_errors(store, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with served(store.location) as url:
        status, text = cli("serve", "--store", store.location, "--port", urlsplit(url).port)
    assert (status, "already in use" in text) == (2, True)
    monkeypatch.setenv("PATH", "")
    status, text = cli("serve", "--store", store.location, "--prometheus")
    assert (status, "apt install prometheus" in text) == (2, True)


def test_a_store_that_cannot_be_read_fails_the_scrape(tmp_path):
    (tmp_path / "history.db").write_bytes(b"junk" * 1000)
    with served(str(tmp_path)) as url:
        assert [fetch(url + path)[0] for path in ("/", "/metrics")] == [503, 503]
