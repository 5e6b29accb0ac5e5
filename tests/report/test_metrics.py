import csv
import io
import os
import subprocess
import time

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from gpumatrix.cli.publish import Outputs, publish
from gpumatrix.errors import UsageError
from gpumatrix.metrics import catalogue
from gpumatrix.metrics.exporter import Exporter
from gpumatrix.metrics.public_url import PublicUrl
from gpumatrix.model import Measurement, RunKind
from gpumatrix.model.owners import Ownership
from gpumatrix.store import Store
from gpumatrix.store.labels import LONGEST_LABEL
from gpumatrix.store.owner_queries import add_owners
from gpumatrix.text import printable
from tests.report import scenes
from tests.report.helpers import Figures, cli, fetch, prometheus, pushgateway, query
from tests.store.samples import NASTY, T0, add_run, result
from tests.store.servers import free_port, program


def scrape(store, **options):
    return Figures(Exporter(**options).scrape(store).decode())


def add_running(store, **more):
    run = add_run(store, [result()], verdict=None, finished=None, started=time.time(), **more)
    store.set_planned(run.id, "unit", "H100", 5)
    return run


def test_a_scrape_has_the_last_runs_figures(any_store):
    scenes.nightlies(any_store)
    scenes.eventful(any_store)
    one = scrape(any_store).one
    assert one("tests", profile="nightly", suite="unit", hardware="B200", outcome="failed") == 412
    assert one("tests", suite="unit", hardware="H100", outcome="failed") == 0
    assert one("failing_tests", suite="unit", hardware="H100") == 2
    assert one("new_failures", suite="unit", hardware="B200") == 413
    assert one("tests_skipped_everywhere", suite="unit") == 1
    assert one("stale_rules") == one("stale_rule_tests", rule="old-bug", hardware="H100") == 1
    assert one("run_verdict", verdict="fail") == 1
    assert one("last_run_timestamp_seconds") == T0 + 60
    assert one("last_success_timestamp_seconds") == T0 - 86400 + 60
    assert one("device_time_seconds", use="queue") == 2
    assert one("device_busy_ratio") == pytest.approx(80 / 98)
    assert [one("hardware_missing", hardware=h) for h in ("L4", "H100")] == [1, 0]
    assert one("device_quarantined", device="box-H100:1") == 1
    assert one("benchmark_tflops", benchmark=scenes.SPEED, measurement="ours") == pytest.approx(
        1300
    )
    assert one("benchmark_roofline_ratio") == 0.66


def test_a_regression_stays_open_through_a_night_without_its_hardware(store):
    scenes.nightlies(store)
    figures = scrape(store)
    assert figures.one("benchmark_baseline_ratio", hardware="H100") == pytest.approx(1.1, abs=0.01)
    assert [figures.one("benchmark_regression", hardware=h) for h in ("H100", "B200")] == [1, 0]
    assert [figures.one("open_regressions", hardware=h) for h in ("H100", "B200")] == [1, 0]
    only = [
        result(scenes.SPEED, "passed", "B200", "speed", measurements=[Measurement(5e-5, "ours")])
    ]
    add_run(store, only, profile="nightly", hardware=("H100", "B200"))
    assert scrape(store).one("open_regressions", hardware="H100") == 1


@pytest.mark.parametrize(
    ("other", "label"),
    [
        ({"partial": True}, "nightly:partial"),
        ({"interrupted": True}, "nightly:partial"),
        ({"profile": None}, "default"),
        ({"simulated": True}, None),
        ({"kind": RunKind.GATE}, None),
        ({"kind": RunKind.PROBE}, None),
        ({"verdict": None, "finished": None}, None),
    ],
)
def test_no_other_run_overwrites_the_nightlys_figures(store, other, label):
    def nightly(figures):
        return [s for s in figures.samples if s.labels.get("profile") == "nightly"]

    scenes.nightlies(store, 2)
    before = nightly(scrape(store))
    scenes.eventful(store, **other)
    after = scrape(store)
    assert nightly(after) == before != []
    assert {s.labels.get("profile") for s in after.samples} == {"nightly", label, None}


def test_simulated_runs_appear_only_on_request_and_under_their_own_name(store):
    add_run(store, [result()], simulated=True)
    assert scrape(store).all("tests") == []
    assert (
        scrape(store, simulated=True).one("tests", profile="default:simulated", outcome="passed")
        == 1
    )


def test_running_runs_and_gates_are_counted(any_store):
    add_running(any_store), add_running(any_store), add_running(any_store, simulated=True)
    add_run(any_store, [result()], verdict=None, finished=None)  # its driver died long ago
    scenes.gate(any_store)
    one = scrape(any_store).one
    assert one("runs_in_progress", kind="run") == 2
    assert [one("progress_tests", state=state) for state in ("planned", "done")] == [10, 2]
    assert one("recent_gates", verdict="fail") == one("recent_gate_findings", kind="slower") == 1


def test_an_exporter_sees_each_new_run(store):
    exporter = Exporter()
    for outcome, new in (("passed", 0), ("failed", 1), ("failed", 0)):
        add_run(store, [result(outcome=outcome)])
        assert Figures(exporter.scrape(store).decode()).one("new_failures") == new


def test_every_metric_passes_promtool_and_is_in_the_manual(store, pytestconfig):
    scenes.nightlies(store), scenes.eventful(store), scenes.gate(store), add_running(store)
    scenes.hostile(store)
    scenes.eventful(store, kind=RunKind.GATE, started=time.time() - 100)
    scenes.nightlies(store, profile="slower")
    for outcome in ("passed", "failed"):
        run = add_run(store, [result(outcome=outcome)], profile="owned")
        add_owners(store, run.id, [Ownership("unit", "t.py", "@org/team")])
    text = Exporter(pages=PublicUrl("http://ci.example.org")).scrape(store)
    subprocess.run([program("promtool"), "check", "metrics"], input=text, check=True)
    names = {f"gpumatrix_{name}" for name in catalogue.METRICS}
    assert {sample.name for sample in Figures(text.decode()).samples} == names
    manual = (pytestconfig.rootpath / "docs" / "metrics.md").read_text()
    assert [name for name in catalogue.METRICS if f"`{name}`" not in manual] == []


def test_the_number_and_size_of_series_are_capped(store, monkeypatch):
    timed = [result(f"t[{'x' * 900}{i}]", measurements=[Measurement(1.0)]) for i in range(30)]
    add_run(store, timed)
    monkeypatch.setattr(catalogue, "MOST_BENCHMARKS", 20)
    figures = scrape(store)
    names = {s.labels["benchmark"] for s in figures.samples if "benchmark" in s.labels}
    assert [len(name) for name in names] == [LONGEST_LABEL] * 20
    assert figures.one("dropped_series") == 10
    monkeypatch.setattr(catalogue, "MOST_SERIES", len(figures.samples) - 5)
    fewer = scrape(store)
    assert (len(fewer.all("benchmark_time_seconds")), fewer.one("dropped_series")) == (15, 15)


def test_pushes_replace_only_their_own_profiles_figures(store, tmp_path, capsys):
    def push(into, results, **more):
        run = add_run(into, results, **{"profile": "nightly"} | more)
        publish(into, run.id, Outputs(pushgateway=url), console=False)

    with pushgateway() as url, Store.open(str(tmp_path / "next machine")) as fresh:
        push(store, [result(), result("b", measurements=[Measurement(1.0)])])
        push(fresh, [result(outcome="failed")], started=T0 + 1000)
        for other in ({"partial": True}, {"simulated": True}, {"kind": RunKind.GATE}):
            push(store, [result(str(i)) for i in range(7)], **other)
        publish(store, scenes.hostile(store).id, Outputs(pushgateway=url), console=False)
        figures = Figures(fetch(f"{url}/metrics")[1])
    assert capsys.readouterr().err == ""
    assert figures.one("tests", profile="nightly", outcome="failed") == 1
    assert figures.one("tests", profile="nightly", outcome="passed") == 0
    assert figures.all("benchmark_time_seconds", profile="nightly") == []
    assert figures.one("last_success_timestamp_seconds", profile="nightly") == T0 + 60
    for mark in ("partial", "simulated", "gate"):
        assert figures.one("tests", profile=f"nightly:{mark}", outcome="passed") == 7


def test_a_pushgateway_that_is_down_is_only_a_warning(store):
    add_run(store, [result()])
    url = f"http://me:sesame@127.0.0.1:{free_port()}"
    status, text = cli("report", "--store", store.location, "--pushgateway", url, "--exit-code")
    assert status == 0
    assert text.startswith("warning: cannot push to http://127.0.0.1:")
    assert text.splitlines()[-1].startswith("PASS")
    assert "sesame" not in text


@pytest.mark.parametrize("url", ["file:///tmp/x", "http://", "me:sesame@127.0.0.1:x", "http://[x"])
def test_a_malformed_pushgateway_is_refused_before_a_run(url):
    with pytest.raises(UsageError, match="not a URL") as refusal:
        Outputs(pushgateway=url).check()
    assert "sesame" not in str(refusal.value)


def test_prometheus_takes_a_backfill(store, tmp_path):
    now = round(time.time())
    for hours, outcome in ((5, "failed"), (9, "passed"), (7, "passed")):
        timed = result("b", measurements=[Measurement(hours, flops=63e12)])
        add_run(store, [result(outcome=outcome), timed], started=now - hours * 3600)
    add_run(store, [result()], simulated=True, started=now - 6 * 3600)
    scenes.hostile(store, started=now - 6 * 3600)
    file = tmp_path / "history.txt"
    assert cli("export", "--store", store.location, "-o", file) == (0, "")
    assert len(list(text_string_to_metric_families(file.read_text()))) > 10
    backfill = ["tsdb", "create-blocks-from", "openmetrics", file, tmp_path / "data"]
    subprocess.run([program("promtool"), *backfill], check=True, capture_output=True)
    with prometheus(tmp_path, {}) as url:

        def then(expr, hours):
            return [value for _, value in query(url, expr, time=now - hours * 3600 + 61)]

        assert [then("gpumatrix_benchmark_tflops", hours) for hours in (9, 7)] == [[7], [9]]
        assert then('gpumatrix_tests{outcome="failed"}', 5) == [1]
        assert then('gpumatrix_tests{profile=~".*simulated"}', 6) == []


def exported(location, *options):
    status, text = cli("export", "--store", location, *options)
    assert status == 0, text
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_csv_has_results_benchmarks_and_runs(any_store, location):
    scenes.nightlies(any_store, 3)
    add_run(any_store, [result()], simulated=True)
    assert len(exported(location, "--format", "csv")) == 12
    assert len(exported(location, "--format", "csv", "--simulated")) == 13
    assert len(exported(location, "--table", "results", "--since", "2023-11-13")) == 4
    speeds = exported(location, "--table", "benchmarks", "--profile", "nightly")
    assert float(speeds[0]["tflops"]) == pytest.approx(2600, rel=0.01)
    assert [(row["run"], row["passed"]) for row in exported(location, "--table", "runs")] == [
        (number, "4") for number in "123"
    ]
    assert cli("export", "--store", location, "--profile", "nighlty")[0] == 2


def test_a_spreadsheet_finds_no_formula(store):
    texts = ["=1+1", " +1", "-1", "@x", "\t=x", 'a,"b"\nc', NASTY]
    add_run(store, [result(f"t{i}", "failed", message=text) for i, text in enumerate(texts)])
    found = [row["message"] for row in exported(store.location, "--format", "csv")]
    assert found == [*(f"'{text}" for text in texts[:5]), texts[5], printable(NASTY)]


def test_dashboards_are_copied_but_never_over_an_edit(tmp_path):
    assert cli("export", "--dashboards", tmp_path) == (0, "")
    assert sorted(os.listdir(tmp_path / "grafana" / "dashboards"))[0] == "health.json"
    (tmp_path / "prometheus" / "rules.yml").write_text("mine")
    assert cli("export", "--dashboards", tmp_path)[0] == 2
    assert (tmp_path / "prometheus" / "rules.yml").read_text() == "mine"
