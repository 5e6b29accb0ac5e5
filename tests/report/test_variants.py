"""A stored run with two variants, in every output."""

import csv
import io
import json
import re
import shlex
from dataclasses import replace
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
from rich.console import Console

from gpumatrix.metrics.exporter import Exporter
from gpumatrix.model import Comparison, Finding, FindingKind, Measurement, Outcome, RunKind
from gpumatrix.report import export, json_report, junit, markdown, terminal
from gpumatrix.report.progress import progress_for
from gpumatrix.summary import compose
from gpumatrix.summary.run import SectionKind
from gpumatrix.web import app, standalone
from gpumatrix.workflows import history
from tests.report import scenes
from tests.report.helpers import Figures
from tests.report.test_pages import Document
from tests.store.samples import T0, add_run, result

PORT = "t/test_mm.py::test_port"


def sections(store, run):
    return {each.kind: each.entries for each in compose.summary_of(store, run).sections}


@pytest.fixture
def html(store):
    pages = app.WebApp(store.location, Exporter())

    def get(path="/", **query):
        response = pages.get(f"{path}?{urlencode(query)}")
        assert response.status == 200, response.body
        return response.body.decode()

    yield get
    pages.close()


def table(page, name):
    """The text of each row."""
    body = re.search(rf'<table[^>]* id="{name}".*?</table>', page, re.S)[0]
    return [Document(row.replace("<td", " <td")).text for row in body.split("</tr>")[:-1]]


def test_a_failure_names_its_variants_and_counts_each_test_once(any_store):
    found = sections(any_store, scenes.two_variants(any_store))
    everywhere, port = found[SectionKind.FAILURES]
    places = "H100 (default), H100 (next), B200 (default) and B200 (next)"
    assert everywhere.headline == f"7 tests, everywhere: {places}, one error"
    assert (len(set(everywhere.tests)), everywhere.more_tests) == (5, 2)
    assert shlex.split(everywhere.command)[-2:] == ["--variant", "default"]
    assert port.headline == "1 test, H100 (next) only, failed"
    assert shlex.split(port.command)[-4:] == ["--hardware", "H100", "--variant", "next"]
    assert found[SectionKind.STALE_RULES][0].headline == "old-bug: 1 test passed on B200 (next)"
    assert found[SectionKind.FLAKY][0].headline.startswith("On B200 (next),")
    assert found[SectionKind.INCIDENTS][0].headline == "Setup failed: H100 (next)"


def test_the_grid_has_a_row_for_each_variant(store):
    run = scenes.two_variants(store)
    store.set_planned(run.id, "speed", "B200", 3, "next")
    summary = compose.summary_of(store, run)
    text = markdown.render(summary)
    assert "| unit | **7 failed**<br>1 passed | **7 failed**<br>1 passed |" in text
    assert "| unit (next) | **8 failed** | **7 failed**<br>**1 xpassed**<br>**1 flaky** |" in text
    assert "| speed (next) | 1 passed | 1 passed<br>**2 unfinished** |" in text
    assert "| H100 (next) | 200 us |" in text
    assert "speed on H100 (next): warm (1 test)" in summary.notes
    console = Console(file=io.StringIO())
    terminal.print_summary(summary, console)
    assert re.search(r"unit \(next\) +8 failed +7 failed", console.file.getvalue())


def test_a_variant_in_which_nothing_ran_says_so(store):
    run = add_run(store, [result()], variants=("default", "next"))
    assert "| unit (next) | **nothing ran** |" in markdown.render(compose.summary_of(store, run))


def test_progress_names_a_failures_variant():
    stream = io.StringIO()
    progress_for(stream).update({}, {}, [result(outcome="failed", variant="next")], {})
    assert stream.getvalue().startswith("H100 (next): failed t.py::test_a")


def test_json_and_csv_give_every_records_variant(store):
    run = scenes.two_variants(store)
    report = json.loads("".join(json_report.render(store, run.id)))
    assert (report["run"]["uuid"], report["run"]["variants"]) == (run.uuid, ["default", "next"])
    assert [i["variant"] for i in report["incidents"]] == ["next"]
    counts = {(c["suite"], c["variant"], c["hardware"]): c["outcomes"] for c in report["counts"]}
    assert (len(counts), counts["unit", "next", "H100"]) == (8, {"failed": 8})

    def rows(name):
        return list(csv.DictReader(export.table(store, [run], name)))

    for records in (report["results"], rows("results")):
        port = (r for r in records if (r["test"], r["hardware"]) == (PORT, "H100"))
        assert {r["variant"]: r["outcome"] for r in port} == {"default": "passed", "next": "failed"}
    speeds = {(r["variant"], r["hardware"]): float(r["seconds"]) for r in rows("benchmarks")}
    assert (speeds["default", "H100"], speeds["next", "H100"]) == (1e-4, 2e-4)


def test_junit_names_do_not_clash_between_variants(any_store):
    run = scenes.two_variants(any_store)
    any_store.record(run.id, [result(f"next/{PORT}")])  # a folder with a variant's name
    root = ElementTree.fromstring("".join(junit.render(any_store, run.id)))
    names = [(case.get("classname"), case.get("name")) for case in root.iter("testcase")]
    assert len(set(names)) == len(names) == int(root.get("tests"))
    assert {("H100.t.test_mm", "test_port"), ("H100 (next).t.test_mm", "test_port")} < set(names)
    suites = {suite.get("name"): suite for suite in root}
    assert len(suites) == len(root) == 9
    assert all(int(each.get("tests")) == len(each.findall("testcase")) for each in root)
    assert [suites[f"unit on H100{v}"].get("failures") for v in ("", " (next)")] == ["7", "8"]


def test_a_gate_shows_the_log_of_the_variant_that_broke(store, html):
    broken = result(PORT, "failed", variant="next", log="the log of next")
    run = add_run(store, [result(PORT), broken], kind=RunKind.GATE, variants=("default", "next"))
    store.add_findings(run.id, [Finding.about(broken.key, FindingKind.NEW_FAILURE, "1 != 2")])
    same = Comparison(scenes.SPEED, "H100", "speed", "", "same", 1, 0.99, 1.01, 1e-4, 1e-4, 6)
    store.add_comparisons(run.id, [same, replace(same, variant="next")])
    (entry,) = sections(store, run)[SectionKind.FINDINGS]
    assert (entry.headline, entry.log) == ("1 test on H100 (next)", "the log of next")
    timed = compose.summary_of(store, run).benchmark_table()[1:]
    assert [row[1] for row in timed] == ["H100", "H100 (next)"]
    assert "H100 (next)" in table(html("/gate", run=run.id), "comparisons")[2]
    report = json.loads("".join(json_report.render(store, run.id)))
    records = report["findings"] + report["comparisons"]
    assert [each["variant"] for each in records] == ["next", "default", "next"]


def test_metrics_label_every_variant_but_the_default_one(store):
    scenes.two_variants(store)
    figures = Figures(Exporter().scrape(store).decode())
    series = [(s.name, *sorted(s.labels.items())) for s in figures.samples]
    assert len(set(series)) == len(series)

    def both(metric, **labels):
        return [figures.one(metric, variant=v, hardware="H100", **labels) for v in ("", "next")]

    assert both("failing_tests", suite="unit") == [7, 8]
    assert both("tests", suite="unit", outcome=Outcome.PASSED) == [1, 0]
    assert both("benchmark_time_seconds") == [1e-4, 2e-4]
    assert figures.one("stale_rule_tests", variant="next", hardware="B200") == 1


def test_a_new_failure_and_a_regression_belong_to_their_variant(store, html):
    for night in range(14):
        results = [result(), result(outcome="failed" if night == 13 else "passed", variant="next")]
        for variant, step in (("default", 1), ("next", 1.2 if night >= 8 else 1)):
            timed = [Measurement(1e-4 * step * (1 + night % 2 / 500))]
            results.append(result(scenes.SPEED, suite="speed", measurements=timed, variant=variant))
        run = add_run(store, results, variants=("default", "next"), started=T0 + night)
    history.update(store, run.id)
    figures = Figures(Exporter().scrape(store).decode())
    assert [figures.one("new_failures", suite="unit", variant=v) for v in ("", "next")] == [0, 1]
    for metric in ("open_regressions", "benchmark_regression"):
        assert [figures.one(metric, variant=v) for v in ("", "next")] == [0, 1]
    assert "1 newly failing t.py::test_a on H100 (next)" in Document(html()).text
    (change,) = table(html("/benchmark", suite="speed", test=scenes.SPEED), "changes")[1:]
    assert change.startswith("H100 (next) 9 ")


def test_pages_filter_by_variant_and_their_links_keep_it(store, html):
    scenes.two_variants(store)
    run = scenes.two_variants(store)
    page = html()
    assert "./?run=2&suite=unit&hardware=H100&variant=default" in Document(page).links
    strip = [row.rstrip(" ✕") for row in table(page, "recent")[1:-1]]
    assert strip == ["H100", "H100 (next)", "B200", "B200 (next)"]
    assert table(html(q="test_port", variant="default"), "tests")[1:] == [
        f"{PORT} default ✓ passed ✓ passed"
    ]
    (row,) = table(html(q="test_port", variant="next"), "tests")[1:]
    assert row.startswith(f"{PORT} not ported It fails on H100 (next) since run 1, 2 runs in a row")
    assert row.endswith(" next ✕ failed ! flaky")
    assert "1 xpassed on B200 (next)" in Document(html("/rules")).text
    assert "variant=next" in html("/pool")
    assert "unit (next)" in standalone.render(store, run, None)


def test_a_tests_page_has_all_variants_and_the_chosen_one_first(store, html):
    scenes.two_variants(store), scenes.two_variants(store)
    page = html("/test", suite="unit", test=PORT, hardware="H100", variant="default")
    assert re.findall("<h2>(.*?) <", page) == ["H100", "H100 (next)", "B200", "B200 (next)"]
    past = ["B200 ✓ ✓", "B200 (next) ! !", "H100 ✓ ✓", "H100 (next) ✕ ✕"]
    assert table(page, "past")[:-1] == past
    # The summary's links name no variant, and the default one never had this test.
    assert "B200 (next)" in html("/test", suite="unit", test="t/test_mm.py::test_old")


def test_benchmark_pages_keep_variants_apart(store, html):
    scenes.two_variants(store)
    (row,) = table(html("/benchmarks", variant="next", hardware="H100"), "benchmarks")[1:]
    assert "H100 (next) 200 us" in row
    sides = table(html("/benchmark", suite="speed", test=scenes.SPEED), "sides")[1:]
    assert [row.partition(" us")[0] for row in sides[2:]] == ["H100 1 100", "H100 (next) 1 200"]


def test_a_run_without_variants_mentions_none(store, html):
    scenes.nightlies(store, 2)
    run = scenes.eventful(store)
    texts = [markdown.render(compose.summary_of(store, run)), *junit.render(store, run.id)]
    texts += [html(path) for path in ("/", "/benchmarks", "/rules", "/pool")]
    texts.append(html("/test", suite="speed", test=scenes.SPEED))
    assert not re.search(r"[vV]ariant|\(default\)", "".join(texts))


def test_versions_name_their_variants_where_they_differ(any_store):
    results = [result(hardware=name) for name in ("H100", "L4")]
    results += [result(variant="next", torch="2.12.0"), result(hardware="L4", variant="next")]
    run = add_run(any_store, results, variants=("default", "next"))
    lines = {line.partition(":")[0]: line for line in compose.summary_of(any_store, run).versions}
    assert "torch 2.11.0, driver 580.1 (default)" in lines["H100"]
    assert "torch 2.12.0, driver 580.1 (next)" in lines["H100"]
    assert lines["L4"].endswith("torch 2.11.0, driver 580.1")
