"""The files of dashboards/, and the whole road from real runs to a real Prometheus."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from urllib.parse import quote, urlencode

import psutil
import pytest

from gpumatrix.store import Store
from tests.projects import is_gone
from tests.report import scenes
from tests.report.helpers import fetch, prometheus, pushgateway, query, serve_command, served
from tests.store.servers import eventually, free_port, program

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
    return [value for _, value in query(url, expr)]


def check_panel(panel, profile, prometheus_url, pages_url):
    """Its query has data, and its link, filled in from that data, leads to a page."""
    (target,) = panel["targets"]
    expr = target["expr"].replace("$profile", profile).replace("$hardware", ".*")
    expr = expr.replace("${benchmark:raw}", "").replace("$__rate_interval", "1m")

    def data():
        now = time.time()
        when = {"start": now - 600, "end": now, "step": 1} if target["range"] else {}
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


def test_from_real_runs_to_panels_and_a_firing_alert(project, tmp_path):
    program("prometheus")
    project.write({"hardware_matrix.yaml": MATRIX, "test_speed.py": SPEED})
    project.write({"test_unit.py": UNIT.format(limit=3)})
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *arguments], cwd=project.root, check=True)
    location = str(project.root / ".gpumatrix")
    with Store.open(location) as store:
        # Only a GPU has a roofline, so that one panel is fed by stored results.
        scenes.nightlies(store, 1, profile="stored")
    nightly = ["--profile", "nightly", "--retries", "0"]
    (tmp_path / "token").write_text("sesame")
    options = ["--prometheus", "--prometheus-port", free_port(), "--token-file", tmp_path / "token"]

    with (
        serve_command("--store", location, *options) as (server, said),
        served(location) as pages,
        pushgateway() as gateway,
        prometheus(tmp_path, scraping(gateway)) as behind_gateway,
    ):
        scraper = said["Prometheus"].replace("//", "//gpumatrix:sesame@")
        for without in (said["Prometheus"], scraper.replace("sesame", "barley")):
            assert fetch(f"{without}/api/v1/query?query=up")[0] == 401
        (project.notes / "hold").touch()
        first = project.start(*nightly)
        eventually(lambda: values(scraper, 'gpumatrix_progress_tests{state="planned"} > 0'), 180)
        (project.notes / "hold").unlink()
        assert first.wait().code == 0
        project.write({"test_unit.py": UNIT.format(limit=1)})
        subprocess.run([*git, "commit", "-qam", "second"], cwd=project.root, check=True)
        second = project.run(*nightly, "--pushgateway", gateway)
        gate = project.run("--base", "HEAD~", "--suite", "unit", "--retries=0", command="gate")
        assert (second.code, gate.code) == (1, 1), (second, gate)

        (measured,) = second.result("test_sleep")["measurements"]
        firing = 'ALERTS{alertname="GpumatrixNewFailures", alertstate="firing", suite="unit"}'
        for url in (scraper, behind_gateway):
            assert eventually(lambda url=url: values(url, firing)) == [1]
            counts = query(url, 'gpumatrix_tests{profile="nightly", suite="unit"} > 0')
            assert {labels["outcome"]: n for labels, n in counts} == {"passed": 2, "failed": 2}
            assert values(url, 'gpumatrix_benchmark_tflops{profile="nightly"}') == [
                measured["tflops"]
            ]
        eventually(
            lambda: values(scraper, 'gpumatrix_recent_gate_findings{kind="new_failure"} == 2')
        )
        for board in BOARDS:
            for panel in json.loads(board.read_text())["panels"]:
                profile = "stored" if "roofline" in panel["title"] else "nightly"
                check_panel(panel, profile, scraper, pages)

        (local,) = psutil.Process(server.pid).children()
        assert {c.laddr.ip for c in local.net_connections() if c.status == "LISTEN"} == {
            "127.0.0.1"
        }
        server.kill()
        eventually(lambda: is_gone(local.pid))


def scraping(gateway):
    targets = [{"targets": [gateway.removeprefix("http://")]}]
    return {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DASHBOARDS / "prometheus" / "rules.yml")],
        "scrape_configs": [{"job_name": "pushed", "honor_labels": True, "static_configs": targets}],
    }
