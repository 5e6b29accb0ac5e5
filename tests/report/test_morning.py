"""The pages answer the morning's questions, and answer them rightly."""

import re

import pytest

from gpumatrix.metrics.exporter import Exporter
from gpumatrix.model import (
    Finding,
    FindingKind,
    Incident,
    IncidentKind,
    Measurement,
    RunKind,
    Target,
    Verdict,
)
from gpumatrix.report import markdown
from gpumatrix.store import pruning
from gpumatrix.summary import compose
from gpumatrix.web import standalone
from gpumatrix.web.app import WebApp
from gpumatrix.web.rendering import url
from gpumatrix.workflows import history
from tests.report import scenes
from tests.report.helpers import Figures
from tests.report.test_pages import Document
from tests.report.test_variants import table
from tests.store.samples import T0, add_run, result

UNIT = Target("unit", "default", "H100")


@pytest.fixture
def html(store):
    pages = WebApp(store.location, Exporter())

    def get(path="", **query):
        response = pages.get(url(path, **query)[1:])
        assert response.status == 200, response.body
        return response.body.decode()

    yield get
    pages.close()


def text(html):
    return Document(html).text


def tones(html, name):
    """Of the cells of a strip, row by row."""
    rows = re.search(f'id="{name}">(.*?)</table>', html, re.DOTALL)[1].split("<tr>")[1:]
    return [re.findall(r'<a class="(\w+)"', row) for row in rows]


def test_only_a_run_that_did_all_that_it_planned_is_green(store, html):
    add_run(store, [result()])
    killed = add_run(store, [result()], verdict=None, finished=None)
    store.set_planned(killed.id, "unit", "H100", 3)
    uncollected = add_run(store, [result()], verdict=Verdict.INCOMPLETE)
    store.plan_targets(uncollected.id, [UNIT._replace(suite="other")])
    at_exit = Incident.on(UNIT, IncidentKind.SESSION_FAILED, "exit status 1", Verdict.FAIL)
    add_run(store, [result()], [at_exit], verdict=Verdict.FAIL)
    assert tones(html(), "recent") == [["good", "warn", "warn", "bad"]] * 2
    assert table(html(), "grid")[1] == "unit ✓ 1 passed ✕ session failed"
    assert "No test is newly failing. Incidents fail this run" in text(html())
    assert "1 passed ! 2 unfinished" in text(html("runs"))


def test_a_running_test_keeps_its_device_busy(store, html):
    run = scenes.running(store)
    (row,) = table(html("pool", run=run.id), "timeline")[1:]
    assert "running: test_mm.py::test_long" in row
    assert row.endswith(" 1 75%")
    page = html("test", run=run.id, suite="unit", test="t/test_mm.py::test_long")
    assert "running on box-H100:0, for 50" in text(page)
    assert "<title>Run 1: running" in html()


def test_a_pause_and_pruning_do_not_falsify_the_figures(store, html):
    parts = [result(f"t{n}", started=T0 + at, duration=15) for n, at in enumerate((5, 3635))]
    pauses = {"pauses": [[T0 + 30, T0 + 3630]]}
    run = add_run(store, parts, finished=T0 + 3660, request=pauses)
    assert table(html("pool"), "timeline")[1].endswith(" 2 50%")
    assert Figures(Exporter().scrape(store).decode()).one("run_duration_seconds") == 60
    assert "2 passed (60" in text(html())
    pruning.prune(store, [run.id])
    assert "was pruned" in html("pool")
    assert "0%" not in text(html("pool"))
    assert "Tests 0" not in text(html())


@pytest.mark.slow
def test_a_new_failure_comes_before_a_flood_of_old_ones(any_store, location):
    scenes.old_and_new(any_store)
    pages = WebApp(location, Exporter())
    first, only = (pages.get(f"/?{query}").body.decode() for query in ("", "new=1"))
    elsewhere = text(pages.get("/?new=1&hardware=H100").body.decode())
    pages.close()
    news = text(first).partition("Since the run before")[2].partition("Suite")[0]
    assert "1 newly failing t/test_z.py::test_z on B200 new off by one" in news
    past = "since this run passed in run 3 commits 0202020202..0303030303 flaky in 1 of 4 runs"
    assert f"{past} owned by @kernels" in news
    new, old, *_ = table(first, "tests")[1:]
    assert new.endswith("✓ passed ✕ failed new")
    assert "since run 2, 3 runs in a row passed in run 1 commits 0000000000..0101010101" in old
    assert table(only, "tests")[1:] == [new]
    assert "No test matches" in elsewhere


@pytest.mark.slow
def test_the_past_goes_back_beyond_thirty_runs(store, html):
    for night in range(35):
        outcome = "passed" if night < 2 else "not_run" if night == 20 else "failed"
        add_run(store, [result("t::a", outcome), result("t::a", variant="next")])
    assert "since run 6 or earlier, 29 runs in a row" in text(html())
    page = html("test", suite="unit", test="t::a")
    assert "since run 3, 32 runs in a row passed in run 2" in text(page)
    assert "./test?run=35&until=5&suite=unit&test=t%3A%3Aa" in Document(page).links
    earlier = html("test", suite="unit", test="t::a", until=5)
    assert tones(earlier, "past")[0] == ["good", "good", "bad", "bad", "bad"]
    assert "./?run=35&until=35" in Document(html(until=5)).links
    pruning.prune(store, [1, 2, 3])
    assert "since run 4 or earlier" in text(html("test", suite="unit", test="t::a"))


def test_the_html_report_has_the_log_of_every_crash_and_timeout(store):
    kinds = ("crashed", "timeout")
    run = add_run(store, [result(f"t::{kind}[{n}]", kind) for kind in kinds for n in range(3)])
    report = standalone.render(store, run, None)
    assert len(set(re.findall(r"traceback of t::\w+\[\d\]", report))) == 6


def test_pages_open_on_the_same_profile_whichever_ran_last(store, html):
    sizes = {"whole": 3, "smoke": 1, "nightly": 2}
    for profile, opens in (("whole", 1), ("smoke", 1), ("nightly", 3), ("whole", 3)):
        add_run(store, [result(f"t{n}") for n in range(sizes[profile])], profile=profile)
        assert f"<title>Run {opens}:" in html()
    for path in ("rules", "pool", "benchmarks"):
        assert f"./{path}?profile=smoke" in Document(html(path)).links


def test_a_rule_is_stale_by_the_last_run_that_had_the_target(store, html):
    def night(profile, *results):
        add_run(store, results, profile=profile, rules=scenes.RULES)

    stale = result(outcome="xpassed", hardware="B200", rule="carveout")
    night("weekly", stale)
    night("nightly", result())
    assert "carveout ! stale" in text(html("rules"))
    assert "stale in run 1, weekly" in text(html("rules"))
    night("nightly", result(), result(outcome="xfailed", hardware="B200", rule="carveout"))
    night("nightly", result())
    assert "stale" not in text(html("rules"))


@pytest.mark.slow
def test_a_benchmark_is_held_against_the_baseline_of_the_run_that_is_shown(store, html):
    def standing(**query):
        (row,) = table(html("benchmarks", hardware="H100", **query), "benchmarks")[1:]
        percent, word = re.search(r"([+-][\d.]+)% ?(\w*)$", row).groups()
        return round(float(percent)), word

    scenes.nightlies(store)
    assert [standing(run=5), standing(run=12), standing()] == [(0, ""), (10, "step"), (10, "step")]
    history.accept(store, ["*"], reason="rounds <b>correctly</b> now")
    assert [standing(run=5), standing(run=12), standing()] == [(0, ""), (10, "slower"), (0, "")]
    page = html("benchmark", suite="speed", test=scenes.SPEED)
    assert table(page, "accepted")[1].startswith("H100 rounds <b>correctly</b> now 14 ")
    add_run(store, [result()], profile="nightly")
    assert "Run 15 measured nothing, so these are the times of run 14" in text(html("benchmarks"))
    assert standing(run=add_run(store, [result()], profile="smoke").id) == (0, "")


def test_the_first_page_tells_of_a_slowdown_before_it_is_confirmed(store, html):
    for seconds in (*[1e-3] * 6, 1.2e-3):
        run = add_run(store, [result("t::mm", measurements=[Measurement(seconds)])])
    history.update(store, run.id)
    assert "1 slower in this run, not yet confirmed t::mm +20.0% on H100" in text(html())


def test_numbers_sort_as_numbers(store, html):
    names = [f"t::mm[{shape}]" for shape in ("16-0.25", "16-0.5", "16-4096", "128-512", "1024-8")]
    add_run(store, [result(name, measurements=[Measurement(1e-3)]) for name in sorted(names)])
    for path, name in (("", "tests"), ("benchmarks", "benchmarks")):
        assert [row.split()[0] for row in table(html(path), name)[1:]] == names


def test_every_page_of_a_gate_says_slower(store, html):
    assert "None yet" in html("gate")
    run = scenes.gate(store)
    store.record(
        run.id, [result(scenes.SPEED, suite="speed", measurements=[Measurement(1e-4, "ours")])]
    )
    add_run(store, [result()])
    assert table(html("gate"), "grid")[2] == "speed ✓ 1 passed ✕ slower: 1"
    assert table(html(run=run.id, suite="speed"), "tests")[1].endswith("✓ passed ✕ slower")
    one = {"run": run.id, "suite": "speed", "test": scenes.SPEED}
    assert "✕ slower on H100: 5% slower" in text(html("test", **one))
    assert table(html("benchmarks", run=run.id), "benchmarks")[1].endswith("+5.0% slower")
    assert table(html("benchmark", **one), "sides")[1].endswith("+5.0% slower")


@pytest.mark.parametrize(
    ("kind", "incident", "verdict", "advice"),
    [
        (FindingKind.NEW_FAILURE, None, Verdict.FAIL, "Mend the new failures"),
        (FindingKind.INCONCLUSIVE, None, Verdict.INCOMPLETE, "--rerun-budget"),
        (FindingKind.NO_LONGER_RUN, IncidentKind.NO_LONGER_RUN, Verdict.FAIL, "run again that ran"),
        (FindingKind.BROKEN_ON_BASE, IncidentKind.SESSION_FAILED, Verdict.FAIL, "beside the tests"),
        (FindingKind.BROKEN_ON_BASE, None, Verdict.INCOMPLETE, "Run the gate again"),
        (FindingKind.NO_LONGER_RUN, None, Verdict.PASS, None),
    ],
)
def test_a_gate_that_does_not_pass_says_what_to_do(store, html, kind, incident, verdict, advice):
    failed = result(outcome="failed")
    incidents = [Incident(incident, "why", Verdict.FAIL)] if incident else []
    run = add_run(store, [failed], incidents, kind=RunKind.GATE, verdict=verdict)
    store.add_findings(run.id, [Finding.about(failed.key, kind, "1 != 2", "a cause")])
    summary = compose.summary_of(store, run)
    steps = [
        e.headline for s in summary.sections if s.title == "What to do next" for e in s.entries
    ]
    assert [advice in step for step in steps] == ([True] if advice else [])
    assert all(step in text(html("gate")) and step in markdown.render(summary) for step in steps)
