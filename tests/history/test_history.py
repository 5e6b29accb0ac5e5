import json

import pytest

from gpumatrix.errors import UsageError
from gpumatrix.matrix import Gate
from gpumatrix.model import RunKind
from gpumatrix.report import history as history_report
from gpumatrix.workflows import history
from tests.history.nights import BENCHMARK, night, result, timed
from tests.report.helpers import cli


def test_a_regression_stays_open_until_it_is_accepted(any_store):
    store = any_store
    for n in range(12):
        slow = timed(110e-6, torch="2.10") if n >= 6 else timed(100e-6)
        last = night(store, slow, timed(300e-6, "L4"), commit=f"c{n}")
    assert (
        f"Open speed regressions\n  {BENCHMARK} on H100: +10.0% (100 us to 110 us) at run 7, "
        "commits c5..c6, torch 2.9 to 2.10\n"
    ) in history_report.text(history.summarize(store, last))
    with pytest.raises(UsageError, match="no open regression on l4"):
        history.accept(store, ["b.py::*"], hardware=["l4"])
    assert [one.hardware for one in history.accept(store, ["b.py::*"], reason="safer")] == ["H100"]
    assert not history.summarize(store, last).regressions
    last = night(store, timed(110e-6))
    (series,) = history.series(store, test=BENCHMARK, hardware="H100")
    assert (series.regression, series.baseline, series.points) == (None, 110e-6, 13)


def test_the_matrix_sets_the_threshold(store):
    for seconds in [1.0] * 4 + [1.1] * 4:
        night(store, timed(seconds), gate=Gate(threshold=0.2))
    (series,) = history.series(store)
    assert (series.regression, len(series.changes)) == (None, 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"simulated": True},
        {"kind": RunKind.GATE},
        {"kind": RunKind.PROBE},
        {"partial": True},
        {"interrupted": True},
        {"verdict": None},
    ],
    ids=str,
)
def test_only_whole_real_runs_are_history(store, fields):
    first = night(store, timed(1.0), result("a.py::t"))
    night(store, timed(2.0), result("a.py::t", "failed"), **fields)
    assert history.latest_run(store).id == first
    summary = history.summarize(store, night(store, timed(1.0), result("a.py::t", "failed")))
    assert [turn.previous_run for turn in summary.newly_failing] == [first]
    assert [series.points for series in history.series(store)] == [2]


def test_newly_failing_and_newly_fixed(any_store):
    tests = {  # the outcomes of three nights
        "a.py::breaks": ("passed", "passed", "crashed"),
        "a.py::broken": ("passed", "failed", "error"),
        "a.py::mended": ("passed", "timeout", "passed"),
        "a.py::mended_long_ago": ("failed", "passed", "passed"),
        "a.py::excused": ("failed", "failed", "xfailed"),
        "a.py::deleted": ("failed", "failed", None),
        "a.py::new": (None, None, "failed"),
        "a.py::missed": ("failed", "not_run", "failed"),
        "b_.py": (None, "error", None),
        "b_.py::inside": ("passed", None, "passed"),
    }
    for n in range(3):
        results = [result(test, outcomes[n]) for test, outcomes in tests.items() if outcomes[n]]
        absent_once = [] if n == 1 else [result("a.py::breaks", "failed", "B200")]
        summary = history.summarize(any_store, night(any_store, *results, *absent_once))
        assert n or not summary.newly_failing
    failing = [(one.test, one.hardware, one.previous) for one in summary.newly_failing]
    assert failing == [("a.py::breaks", "H100", "passed"), ("a.py::new", "H100", None)]
    assert [one.test for one in summary.newly_fixed] == ["a.py::mended", "b_.py"]


def test_another_branch_is_not_the_nightlys_past(store):
    night(store, result("a.py::t"), branch="main")
    night(store, result("a.py::t", "failed"), branch="experiment")
    summary = history.summarize(store, night(store, result("a.py::t"), branch="main"))
    assert not summary.newly_fixed


def test_flakes_and_tests_that_nobody_runs(any_store):
    night(any_store, result("a.py::amd", on="MI300"), result("a.py::never", "skipped", "MI300"))
    for outcome in ("flaky", "passed", "flaky", "passed"):
        last = night(
            any_store,
            result("a.py::t", outcome),
            result("a.py::t", on="L4"),
            result("a.py::hopper"),
            result("a.py::hopper", "skipped", "L4"),
            *(
                result(f"a.py::{t}", "skipped", on)
                for t in ("amd", "never")
                for on in ("H100", "L4")
            ),
        )
    summary = history.summarize(any_store, last)
    assert {one.hardware: one.rate for one in summary.flake_rates} == {
        "H100": 0.25,
        "L4": 0,
        "MI300": 0,
    }
    assert [(one.test, one.runs) for one in summary.flaky_tests] == [("a.py::t", 2)]
    assert history.skipped_everywhere(any_store, last) == [("s", "a.py::never")]


def test_stale_rules_down_to_the_parameters(store):
    results = [
        result(
            f"a.py::t[{k}-{m}]",
            "xpassed" if (k, on) == (512, "H100") else "xfailed",
            on,
            rule="padding",
            params={"K": str(k), "M": str(m)},
        )
        for k in (512, 640)
        for m in (1, 2)
        for on in ("H100", "L4")
    ]
    gone = result("a.py::u", "xpassed", rule="old")
    run = night(store, *results, gone, result("a.py::marked", "xpassed"), partial=True)
    assert history_report.text(history.summarize(store, run)).splitlines() == [
        "Stale rules",
        "  old: 1 of 1 result passed; this run's hardware no longer needs it",
        "    on H100: a.py::u",
        "  padding: 2 of 8 results passed; narrow it",
        "    on H100: a.py::t[*] with K=512",
    ]


def test_text_from_tests_stays_text(store):
    night(store, result("a.py::t"), simulated=True)
    nasty = result("a.py::t[```\n# <b>\x1b[31m]", "failed", message="```")
    summary = history.summarize(store, night(store, nasty, simulated=True))
    assert "\x1b" not in history_report.text(summary)
    assert history_report.markdown(summary).startswith("### Newly failing (simulated)\n\n````")


def test_the_command(store, tmp_path):
    def command(*arguments):
        return cli("history", "--store", store.location, *arguments)

    code, output = command()
    assert code == 2
    assert "no finished run" in output
    for seconds in [1.0] * 4 + [2.0] * 3:
        night(store, timed(seconds), result("a.py::t", "failed", message="OSError: no"))
    code, output = command("--json", tmp_path / "h.json")
    assert code == 0
    assert output.startswith("Run 7 and 6 earlier runs; 1 benchmark series.")
    assert "    error: 'OSError: no'\n" in output
    assert json.loads((tmp_path / "h.json").read_text())["regressions"][0]["ratio"] == 2
    assert command("--accept", BENCHMARK, "--accept", "typo")[0] == 2
    assert command("--accept", BENCHMARK, "--json", tmp_path)[0] == 2
    assert history.series(store)[0].regression == "step"
    code, output = command("--accept", BENCHMARK)
    assert code == 0
    assert "Open speed regressions" not in output
