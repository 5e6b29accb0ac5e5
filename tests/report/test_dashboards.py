"""The files of dashboards/, and the whole road from real runs to a real Prometheus."""

import html
import json
import re
import runpy
import shutil
import subprocess
import sys
import time
import zipfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, urlencode, urlsplit

import psutil
import pytest

from gpumatrix.cli.publish import Outputs, publish
from gpumatrix.metrics.public_url import VARIABLE
from gpumatrix.model import Measurement, RunKind
from gpumatrix.model.owners import Ownership
from gpumatrix.store import Store
from gpumatrix.store.owner_queries import add_owners
from gpumatrix.workflows import history
from tests.projects import is_gone
from tests.report import scenes
from tests.report.helpers import fetch, prometheus, pushgateway, query, serve_command
from tests.store.samples import T0, add_run, result
from tests.store.servers import eventually, free_port, program

pytestmark = pytest.mark.cpu_only

ROOT = Path(__file__).parents[2]
DASHBOARDS = ROOT / "dashboards"
BOARDS = sorted((DASHBOARDS / "grafana" / "dashboards").glob("*.json"))

MATRIX = """
version: 1
suites:
  unit: {paths: [test_unit.py]}
  speed: {paths: [test_speed.py], kind: benchmark}
profiles:
  nightly: {hardware: [cpu]}
"""
UNIT = """
import time, pytest

@pytest.mark.parametrize("n", range(3))
def test_sum(n):
    assert n < {limit}

def test_waits():
    while (NOTES / "hold").exists():
        time.sleep(0.05)
"""
SPEED = """
import time

def test_sleep(gpu_benchmark):
    gpu_benchmark(lambda: time.sleep(0.002), flops=1e9, bytes=1e6, name="a [b]")
"""
LONG = f"t/odd.py::test[{'é' * 300}"
ODD_IDS = (
    "t/odd.py::test[\"a\" 'b' `c` {d}]",
    "t/odd.py::test[{{ $value }} {{ end }} %s %q]",
    "t/odd.py::test[back\\slash\\n\\]",
    "t/odd.py::test[two\nlines\ttab]",
    "t/odd.py::test[a b+c&hardware=d#e?f=%41]",
    "t/odd.py::test[größe 大 🙂]",
    "t/odd.py::test[nul\0 lone\ud800]",
    f"{LONG}1]",
    f"{LONG}2]",
)


def test_the_rules_pass_their_tests_and_the_configuration_its_check():
    for arguments in (["test", "rules", "rules_test.yml"], ["check", "config", "prometheus.yml"]):
        command = [program("promtool"), *arguments]
        done = subprocess.run(
            command, cwd=DASHBOARDS / "prometheus", capture_output=True, text=True
        )
        assert done.returncode == 0
        assert "FAILED" not in done.stdout + done.stderr


def test_the_grafana_files_are_what_their_generator_writes():
    pytest.importorskip("grafana_foundation_sdk")
    generate = runpy.run_path(str(DASHBOARDS / "generate.py"))["generate"]
    assert generate() == {board.name: board.read_text() for board in BOARDS}


def test_the_wheel_holds_dashboards_pages_and_migrations(tmp_path):
    source = tmp_path / "source"
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for folder in ("orchestrator", "kernels", "dashboards"):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=litter)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    build = "import sys, setuptools.build_meta as backend; backend.build_wheel('../wheel')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    package = ROOT / "orchestrator" / "gpumatrix"
    folders = ("dashboards/grafana", "dashboards/prometheus", "report/web", "store/migrations")
    files = (file for folder in folders for file in (package / folder).rglob("*.*"))
    wanted = {str(file.relative_to(package.parent)) for file in files if file.suffix != ".pyc"}
    assert "gpumatrix/dashboards/prometheus/rules.yml" in wanted
    with zipfile.ZipFile(next((tmp_path / "wheel").iterdir())) as wheel:
        assert wanted - set(wheel.namelist()) == set()


def values(url, expr):
    """Waits for some: on a busy machine a scrape may take too long, and leave nothing."""
    return [value for _, value in eventually(lambda: query(url, expr), 180)]


def expression(panel, profile):
    expr = panel["targets"][0]["expr"].replace("$profile", profile).replace("$hardware", ".*")
    return expr.replace("${benchmark:raw}", "").replace("$__rate_interval", "1m")


def check_panel(panel, profile, prometheus_url, pages_url):
    """Its query has data, and its link, filled in from that data, leads to a page."""
    (target,) = panel["targets"]
    expr = expression(panel, profile)

    def data():
        now = time.time()
        when = {"start": now - 120, "end": now, "step": 1} if target["range"] else {}
        path = "query_range" if when else "query"
        status, text = fetch(f"{prometheus_url}/api/v1/{path}?{urlencode({'query': expr, **when})}")
        assert status == 200, text
        return json.loads(text)["data"]["result"]

    print(f"{panel['title']}: {expr}")
    # Each group of recording rules has its own turn, some time after the scrape.
    labels = eventually(data)[0]["metric"]
    known = {"profile": profile, "__data.fields[0]": labels.get("suite")}
    known["__field.name"] = labels.get("hardware")
    for prefix in ("__data.fields.", "__field.labels."):
        known |= {prefix + name: value for name, value in labels.items()}
    (link,) = panel["fieldConfig"]["defaults"]["links"]
    address = link["url"].replace("${pages:raw}", pages_url)
    address = re.sub(r"\$\{(.*?):percentencode\}", lambda m: quote(known[m[1]], safe=""), address)
    status, page = fetch(address)
    assert status == 200, address
    assert ("No test matches" in page) == ("outcome=flaky" in address), address


def add_odd_nights(store):
    """In the last, odd ids and a flood fail anew, and two long-named benchmarks are slower."""
    for night in range(8):
        seconds = [(1 + slower * (night >= 4)) * 1e-4 for slower in (0.25, 0.5)]
        timed = [Measurement(s, f"{'n' * 300}{i}") for i, s in enumerate(seconds)]
        results = [result(ODD_IDS[-1], suite="speed", measurements=timed)]
        if night >= 6:
            outcome = "failed" if night == 7 else "passed"
            results += [result(t, outcome, message=f"Odd{i}.") for i, t in enumerate(ODD_IDS)]
            results += [result(f"t/flood.py::test[{i}]", outcome, "B200") for i in range(520)]
            results += [result("t/a.py::test_old", "failed")]
        run = add_run(store, results, profile="odd", started=T0 + night)
    owned = [Ownership(suite, "t/odd.py", "@org/a.b") for suite in ("unit", "speed")]
    add_owners(store, run.id, [*owned, Ownership("unit", "t/odd.py", 'x+"y"@example.org')])
    history.update(store, run.id)
    return run


@pytest.fixture(scope="module")
def road(shared_project, tmp_path_factory):
    """Two real nightlies and a gate, which reach one Prometheus by scrapes and one by pushes.

    The servers start first: a new Prometheus waits five seconds before it scrapes.
    """
    project, folder = shared_project, tmp_path_factory.mktemp("road")
    program("prometheus")
    project.write({"hardware_matrix.yaml": MATRIX, "test_speed.py": SPEED})
    project.write({"test_unit.py": UNIT.format(limit=3), "CODEOWNERS": "test_unit.py @org/sums"})
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *arguments], cwd=project.root, check=True)
    location = str(project.root / ".gpumatrix")
    nightly = ["--profile", "nightly", "--retries", "0"]
    (folder / "token").write_text("sesame")
    options = ["--prometheus", "--prometheus-port", free_port(), "--token-file", folder / "token"]

    with (
        pushgateway() as gateway,
        prometheus(folder, scraping(gateway)) as behind_gateway,
        serve_command("--store", location, *options, "--prometheus-interval=0.5") as (server, said),
        Store.open(location) as store,
        pytest.MonkeyPatch.context() as patch,
    ):
        (project.notes / "hold").touch()
        first = project.start(*nightly)
        public = said["pages"].replace("127.0.0.1", "localhost")
        patch.setenv(VARIABLE, project.env.setdefault(VARIABLE, f"{public}/"))
        # Only a GPU has a roofline, and `cpu` has no kernels, so stored runs feed those panels.
        scenes.nightlies(store, 1, profile="stored", time_spent={"queue": 6.0, "tests": 60.0})
        scenes.eventful(store, profile="eventful", started=time.time() - 100)
        publish(store, add_odd_nights(store).id, Outputs(pushgateway=gateway), console=False)
        scraper = with_token(said["Prometheus"])
        values(scraper, 'gpumatrix_progress_tests{state="planned"} > 0')
        (project.notes / "hold").unlink()
        assert first.wait().code == 0
        project.write({"test_unit.py": UNIT.format(limit=1)})
        subprocess.run([*git, "commit", "-qam", "second"], cwd=project.root, check=True)
        gating = project.start("--base=HEAD~", "--suite=unit", "--retries=0", command="gate")
        second, gate = project.run(*nightly, "--pushgateway", gateway), gating.wait()
        assert (second.code, gate.code) == (1, 1), (second, gate)
        values(scraper, 'gpumatrix_recent_gate_findings{kind="new_failure"} == 2')
        yield SimpleNamespace(
            server=server,
            said=said,
            store=store,
            second=second,
            gate=gate,
            scraped=(scraper, said["pages"]),
            pushed=(behind_gateway, public),
        )


@pytest.fixture(params=["scraped", "pushed"])
def way(road, request):
    """A Prometheus, and the address with which its links must begin."""
    return getattr(road, request.param)


def with_token(url):
    return url.replace("//", "//gpumatrix:sesame@", 1)


def alerts(url, name, profile=None):
    """The annotations of each firing alert, by its other labels."""

    def firing():
        every = json.loads(fetch(f"{url}/api/v1/alerts")[1])["data"]["alerts"]
        wanted = {"alertname": f"Gpumatrix{name}", "profile": profile}
        return {
            tuple(v for k, v in a["labels"].items() if k not in (*wanted, "severity")): a[
                "annotations"
            ]
            for a in every
            if all(a["labels"].get(k) == v for k, v in wanted.items())
            and a["state"] == "firing"
            and a["annotations"]["link"]
        }

    return eventually(firing)


def follow(link, pages):
    assert link.startswith(f"{pages}/")
    status, page = fetch(with_token(link))
    assert status == 200, link
    return html.unescape(page)


def test_real_runs_give_their_figures_and_an_alert_that_names_their_tests(road, way):
    url, pages = way
    ((place, alert),) = alerts(url, "NewFailures", "nightly").items()
    assert place == ("cpu", "unit")
    lines = alert["description"].splitlines()
    assert lines[::2] == [
        f"NEW test_unit.py::test_sum[{n}]: failed on cpu, owned by @org/sums" for n in (1, 2)
    ]
    assert "assert 2 < 1" in follow(lines[3], pages)
    assert "test_sum[2]" in follow(alert["link"], pages)
    counts = eventually(lambda: query(url, 'gpumatrix_tests{profile="nightly", suite="unit"} > 0'))
    assert {labels["outcome"]: n for labels, n in counts} == {"passed": 2, "failed": 2}
    (measured,) = road.second.result("test_sleep")["measurements"]
    assert values(url, 'gpumatrix_benchmark_tflops{profile="nightly"}') == [measured["tflops"]]


def test_any_id_stays_text_and_its_link_leads_to_its_own_page(way):
    url, pages = way
    lines = alerts(url, "NewFailures", "odd")["H100", "unit"]["description"].splitlines()
    reached = {}
    for line, link in zip(lines[::2], lines[1::2], strict=True):
        (number,) = set(re.findall(r"Odd(\d)\.", follow(link, pages)))
        reached[ODD_IDS[int(number)]] = line
        assert parse_qs(urlsplit(link).query)["hardware"] == ["H100"]
    assert reached.keys() == {*ODD_IDS}
    for test, line in reached.items():
        shown = test[:233].replace("\n", r"\n").replace("\0 lone\ud800", r"\x00 lone\ud800")
        mark = "" if shown == test else "~[0-9a-f]{16}"
        rest = re.escape(': failed on H100, owned by @org/a.b x+"y"@example.org')
        assert re.fullmatch(f"NEW {re.escape(shown)}{mark}{rest}", line)
    owned = alerts(url, "OwnedFailures", "odd")
    assert [one["description"].splitlines() for one in owned.values()] == [lines, lines]


def test_a_flood_is_one_alert_that_says_how_many_it_leaves_out(way):
    url, pages = way
    new = alerts(url, "NewFailures", "odd")
    assert new.keys() == {("H100", "unit"), ("B200", "unit")}
    assert new["B200", "unit"]["description"].splitlines()[20:] == ["and 510 more"]
    failing = alerts(url, "RunFailing", "odd")[()]
    *named, more = failing["description"].splitlines()[::2]
    assert more == "and 520 more"
    assert Counter(re.fullmatch(r"NEW .* on (\w+).*", line)[1] for line in named) == {
        "H100": 5,
        "B200": 5,
    }
    assert "test_old" in follow(failing["link"], pages)
    assert values(url, 'count(gpumatrix_failing_test_rank{profile="odd"})') == [500]
    assert values(url, 'gpumatrix_unlisted_failing_tests{profile="odd"}') == [30]


def test_a_regression_names_its_benchmarks_the_worst_first(way):
    url, pages = way
    alert = alerts(url, "SpeedRegression", "odd")[("H100",)]
    lines = alert["description"].splitlines()
    assert [line.rpartition("): ")[2] for line in lines[::2]] == [
        f"{percent}% slower, owned by @org/a.b" for percent in (50, 25)
    ]
    assert ["150 us" in follow(link, pages) for link in lines[1::2]] == [True, False]
    assert "+50" in follow(alert["link"], pages)


def test_the_other_alerts_lead_to_their_pages(road):
    url, pages = road.scraped
    stale = alerts(url, "StaleRules", "eventful")["H100", "old-bug"]["description"]
    assert stale.startswith("t/test_mm.py::test_old: passed on H100\n")
    assert "old-bug" in follow(stale.split()[-1], pages)
    assert "L4" in follow(alerts(url, "HardwareMissing", "eventful")[("L4",)]["link"], pages)
    assert "quarantined" in follow(alerts(url, "BadCard")["box-H100:1", "H100"]["link"], pages)
    for name, profile in (("StaleRules", "eventful"), ("OwnedFailures", "nightly")):
        (alert,) = alerts(url, name, profile).values()
        assert profile in follow(alert["link"], pages)


def test_a_gates_minutes_include_its_base_and_reruns_once(road):
    seconds = road.gate.report["run"]["gpu_seconds"]
    assert {step for step, s in seconds["steps"].items() if s} == {"head", "base", "reruns"}
    assert sum(seconds["steps"].values()) == pytest.approx(seconds["held"], abs=0.02)
    assert seconds["hardware"] == {"cpu": pytest.approx(seconds["held"], abs=0.02)}
    assert road.store.runs(kind=RunKind.PROBE)
    held = values(road.scraped[0], 'gpumatrix_daily_gpu_held_seconds{kind="gate"}')
    assert held == [pytest.approx(seconds["held"], abs=0.02)]


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board.stem)
def test_every_panel_has_data_and_a_link(road, board):
    url, pages = road.scraped
    for panel in json.loads(board.read_text())["panels"]:
        stored = {
            "Share of the roofline": "stored",
            "Costliest kernels of its last run": "eventful",
        }
        check_panel(panel, stored.get(panel["title"], "nightly"), url, with_token(pages))


def test_grafana_shows_an_older_run_as_not_broken_down(road):
    panels = json.loads((BOARDS[0].parent / "minutes.json").read_text())["panels"]
    (panel,) = (one for one in panels if one["title"] == "Each run of the profile")

    def minutes(profile):
        found = eventually(lambda: query(road.scraped[0], expression(panel, profile)))
        return {labels["use"]: round(value, 2) for labels, value in found}

    assert minutes("stored") == {"not_broken_down": 1}
    assert minutes("eventful") == {
        "compiling": 0.67,
        "autotuning": 0.33,
        "tests": 0.33,
        "idle": 0.17,
    }


def test_its_prometheus_is_private_and_ends_with_it(road):
    """The last test, since it ends the server."""
    for without in (road.said["Prometheus"], road.scraped[0].replace("sesame", "barley")):
        assert fetch(f"{without}/api/v1/query?query=up")[0] == 401
    (local,) = psutil.Process(road.server.pid).children()
    assert {c.laddr.ip for c in local.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    road.server.kill()
    eventually(lambda: is_gone(local.pid))


def scraping(gateway):
    targets = [{"targets": [gateway.removeprefix("http://")]}]
    return {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(DASHBOARDS / "prometheus" / "rules.yml")],
        "scrape_configs": [{"job_name": "pushed", "honor_labels": True, "static_configs": targets}],
    }
