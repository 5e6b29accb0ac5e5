"""A run is compared with the history of its own track, and with nothing else."""

import json
import random

import pytest
from alembic import command
from sqlalchemy import MetaData, Table, select

from gpumatrix.model import ProfileLabel, Run, RunKind, Track, Verdict
from gpumatrix.model.tracks import choose_main_branch
from gpumatrix.store import Store, overview_queries, pruning, tables, track_queries, versions
from gpumatrix.store.gate_queries import failed_in, recent_runs
from gpumatrix.web import speed_pages
from gpumatrix.web.request import Request
from gpumatrix.workflows import history
from tests.history.nights import BENCHMARK, night, result, scrape, timed
from tests.report.helpers import cli

NIGHTLY = {"profile": "nightly", "branch": "main"}
OTHERS = [{"profile": "interpreted"}, {"branch": "experiment"}, {"branch": None}, {"dirty": True}]


def new_failures(store, run):
    return [(one.test, one.previous) for one in history.summarize(store, run).newly_failing]


@pytest.mark.parametrize("other", OTHERS, ids=str)
def test_no_other_run_decides_what_is_newly_failing(store, other):
    night(store, result("a.py::old", "failed"), result("a.py::new"), **NIGHTLY)
    night(store, result("a.py::old"), result("a.py::new", "failed"), **NIGHTLY | other)
    last = night(store, result("a.py::old", "failed"), result("a.py::new", "failed"), **NIGHTLY)
    assert new_failures(store, last) == [("a.py::new", "passed")]


@pytest.mark.parametrize("other", OTHERS, ids=str)
def test_no_other_run_enters_the_nightlys_series_metrics_or_pages(store, other):
    ours = [night(store, timed(1.0), **NIGHTLY) for _ in range(4)]
    for _ in range(3):
        night(store, timed(2.0), result("a.py::t", "failed", fails_run=True), **NIGHTLY | other)
    (series,) = history.series(store, profile="nightly")
    assert (series.points, series.regression) == (4, None)
    figures = scrape(store)
    assert figures.one("failing_tests", profile="nightly") == 0
    assert figures.one("benchmark_time_seconds", profile="nightly") == 1
    request = Request(store, {"profile": "nightly", "suite": "s", "test": BENCHMARK})
    assert request.run.id == ours[-1]
    (trend,) = speed_pages.benchmark(request).values["trends"].values()
    assert list(filter(None, trend["whole"])) == [1] * 4


def test_all_other_branches_share_one_label_and_keep_their_own_history(store):
    night(store, result("a.py::t"), **NIGHTLY)
    for number in range(25):
        night(store, result("a.py::t"), profile="nightly", branch=f"feature/{number}")
    night(store, result("a.py::t", "failed"), profile="nightly", branch="feature/3")
    night(store, result("a.py::t"), dirty=True, branch="feature/4")
    figures = scrape(store)
    labels = {one.labels.get("profile") for one in figures.samples}
    assert labels == {None, "nightly", "nightly:branch", "default:partial"}
    assert figures.one("new_failures", profile="nightly:branch") == 1
    for arguments, headline in [
        ((), "Run 1 (nightly, main) and 0 earlier runs"),
        (("--branch", "feature/3"), "Run 27 (nightly, feature/3) and 1 earlier run"),
        (("--run", 28), "Run 28 (feature/4) had uncommitted changes"),
        (("--branch", "typo"), "no finished run on real hardware on branch 'typo'"),
    ]:
        assert headline in cli("history", "--store", store.location, *arguments)[1]


@pytest.mark.parametrize(
    ("branches", "declared", "default", "main"),
    [
        (["develop"], None, "main", "develop"),
        (["feature"], "main", None, "main"),
        (["main", "develop"], "develop", "main", "develop"),
        (["main", "trunk"], None, "trunk", "trunk"),
        (["feature", "master", "main"], None, None, "main"),
        (["feature", "master"], None, None, "master"),
        (["trunk", "feature"], None, None, "trunk"),
        ([""], "main", None, ""),
        (["feature", ""], None, "main", ""),
        (["", "main"], None, None, "main"),
    ],
)
def test_the_main_branch(branches, declared, default, main):
    assert choose_main_branch(branches, declared, default) == main


def test_the_matrix_of_the_latest_run_that_says_so_names_the_main_branch(store):
    night(store, branch="main", main_branch="main")
    night(store, branch="develop", main_branch="develop", default_branch="main")
    night(store, branch="old", default_branch="main")
    night(store, branch="edited", main_branch="edited", dirty=True)
    assert overview_queries.tracks(store).main_branch == "develop"


def test_the_database_and_the_model_agree(any_store):
    pick = random.Random(0).choice
    runs = [
        any_store.begin_run(
            Run(
                kind=pick([RunKind.RUN, RunKind.RUN, RunKind.GATE]),
                profile=pick([None, "nightly"]),
                branch=pick([None, "main", "x"]),
                verdict=pick([None, Verdict.PASS, Verdict.FAIL]),
                **{f: pick([False] * 4 + [True]) for f in ("partial", "dirty", "interrupted")},
                simulated=pick([False, True]),
            )
        )
        for _ in range(60)
    ]
    with any_store.reading() as connection:

        def found(condition):
            return set(connection.scalars(select(tables.runs.c.id).where(condition)))

        for track in set(map(Track.of, runs)):
            ours = {run.id for run in runs if Track.of(run) == track and run.counts_as_history}
            assert found(track_queries.in_history(track)) == ours
        for label in {ProfileLabel.of(run, "main") for run in runs}:
            ours = {run.id for run in runs if ProfileLabel.of(run, "main") == label}
            assert found(track_queries.labelled(ProfileLabel.parse(str(label)), "main")) == ours


@pytest.mark.parametrize(
    ("parent", "outcome"),
    [("sub/a.py", "error"), ("sub", "error"), ("sub/a.py::T", "error"), ("sub/a.py", "skipped")],
)
def test_a_night_with_an_import_error_makes_no_old_failure_new(store, parent, outcome):
    old, new, added = (f"sub/a.py::T::{name}[x::y]" for name in ("old", "new", "added"))
    night(store, result(old, "failed"), result(new))
    night(store, result(parent, outcome), result("b.py::t"))
    last = night(store, *(result(test, "failed") for test in (old, new, added)))
    assert new_failures(store, last) == [(added, None), (new, "passed")]


def test_a_failure_that_becomes_a_crash_is_new(store):
    later = {f"a.py::{outcome}": outcome for outcome in ("crashed", "error", "failed", "timeout")}
    night(store, *(result(test, "failed") for test in later))
    last = night(store, *(result(*pair) for pair in later.items()))
    assert new_failures(store, last) == [("a.py::crashed", "failed"), ("a.py::timeout", "failed")]


def test_each_variant_has_its_own_past_and_series(store):
    for n in range(7):
        breaks = result("a.py::t", "failed" if n == 6 else "passed", variant="new")
        slows = timed(2.0 if n > 3 else 1.0, variant="new")
        last = night(store, result("a.py::t", "failed"), breaks, timed(1.0), slows)
    summary = history.summarize(store, last)
    assert [one.variant for one in (*summary.newly_failing, *summary.regressions)] == ["new"] * 2


@pytest.mark.parametrize(("held", "unconfirmed"), [(3, 1), (3, 2), (8, 1), (8, 2)])
def test_accepting_leaves_a_second_slowdown_that_is_not_confirmed_yet(store, held, unconfirmed):
    for seconds in [1.0] * 8 + [1.1] * held + [1.3] * unconfirmed:
        night(store, timed(seconds))
    assert history.accept(store, [BENCHMARK])
    for _ in range(3 - unconfirmed):
        night(store, timed(1.3))
    (series,) = history.series(store)
    assert (series.regression, series.baseline, series.level) == ("step", 1.1, 1.3)


def test_an_acceptance_holds_for_its_own_branch(store):
    for seconds in [1.0] * 4 + [2.0] * 3:
        for branch in ("main", "release"):
            night(store, timed(seconds), branch=branch)
    arguments = ("--store", store.location, "--accept", BENCHMARK, "--branch", "release")
    assert cli("history", *arguments)[0] == 0
    found = [history.series(store, branch=branch)[0].regression for branch in (None, "release")]
    assert found == ["step", None]


def test_a_regression_stays_in_the_metrics_until_its_benchmark_is_removed(store):
    other = timed(1.0, test="c.py::other")
    for seconds in [1.0] * 4 + [2.0] * 3:
        night(store, timed(seconds), other)
    for results, expected in [
        ([result(BENCHMARK, "failed")], 1),
        ([result(BENCHMARK, "skipped")], 1),
        ([result("b.py", "error")], 1),
        ([result(BENCHMARK)], 0),
        ([], 0),
    ]:
        night(store, *results, other)
        figures = scrape(store)
        assert figures.one("open_regressions") == expected
        assert sum(figures.all("benchmark_regression", benchmark=BENCHMARK)) == expected


def test_pruning_spares_the_last_run_of_each_history(store):
    runs = [night(store, **NIGHTLY | other) for other in [{}, {}, *OTHERS]]
    gates = [night(store, kind=RunKind.GATE, branch=branch) for branch in "ab"]
    assert pruning.prunable(store, now=1e10, older_than=0, keep=1) == [runs[0], gates[0]]


def test_a_gate_runs_first_what_failed_on_main_or_on_its_branch(store):
    night(store, result("main", "failed"), **NIGHTLY)
    for branch in ["ours", *["theirs"] * 10]:
        night(store, result(branch, "failed"), kind=RunKind.GATE, branch=branch)
    recent = recent_runs(store, Track(branch="ours", kind=RunKind.GATE))
    assert failed_in(store, recent) == {"main", "ours"}


def test_the_migration_splits_a_mixed_series_and_keeps_its_acceptance(store, location):
    for seconds in [1.0] * 4 + [1.5] * 3:
        night(store, timed(seconds), **NIGHTLY)
    accepted = night(store, timed(1.5), profile="nightly", branch="experiment")
    night(store, timed(9.0), dirty=True, **NIGHTLY)
    (mixed,) = history.series(store)
    state = {k: v for k, v in mixed.as_json().items() if k not in (*Track._fields, "variant")}
    with store.reading() as connection:
        kept = (tables.runs, tables.tests, tables.facts, tables.measurements)
        rows = {t.name: [dict(r) for r in connection.execute(select(t)).mappings()] for t in kept}
    slot = {"test_id": rows["tests"][0]["id"], "hardware": "H100", "name": "", "run_id": accepted}
    rows["series"] = [slot | {"simulated": False, "state": json.dumps(state)}]
    rows["acceptances"] = [slot | {"accepted": 1.0, "reason": "safer"}]
    with Store.open(location) as old, old.writing() as connection:
        tables.metadata.drop_all(connection)
        versions.version_table.drop(connection)
        command.upgrade(versions.alembic_config(connection), "0001")
        for name, values in rows.items():
            table = Table(name, MetaData(), autoload_with=connection)
            connection.execute(
                table.insert(), [{k: v[k] for k in v if k in table.c} for v in values]
            )
    with Store.open(location) as migrated:
        (main,), (branch,) = (history.series(migrated, branch=b) for b in (None, "experiment"))
    assert (main.points, main.regression, main.baseline, main.branch) == (7, None, 1.5, "main")
    assert branch.points == 1
