import math
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from gpumatrix.errors import UsageError
from gpumatrix.model import (
    Attempt,
    Comparison,
    Device,
    Facts,
    Finding,
    FindingKind,
    Incident,
    IncidentKind,
    Measurement,
    Outcome,
    Result,
    Run,
    RunKind,
    Verdict,
)
from gpumatrix.text import printable
from tests.store.samples import NASTY, add_run, result


def test_a_run_comes_back_as_it_was_stored(any_store):
    run = any_store.begin_run(Run(profile="nightly", started=1.5, hardware=("L4", "H100")))
    assert any_store.run(run.id) == run
    ended = replace(
        run,
        kind=RunKind.GATE,
        verdict=Verdict.FAIL,
        finished=1_700_000_000.123456,
        time_spent={"tests": 2.0},
        request={"pytest_args": ["-k", NASTY]},
        rules=({"id": "a", "tests": ["*"]},),
    )
    any_store.update_run(ended)
    assert any_store.run(run.id) == ended


@pytest.mark.parametrize("run_id", [0, 7, -1, 10**30])
def test_an_unknown_run_is_a_usage_error(store, run_id):
    with pytest.raises(UsageError, match=f"there is no run {run_id}"):
        store.run(run_id)


def test_results_of_an_unknown_run_are_refused(any_store):
    with pytest.raises(UsageError, match="there is no run 7"):
        any_store.record(7, [result()])


def test_runs_are_filtered_newest_first(any_store):
    plain = any_store.begin_run(Run(commit="a"))
    nightly = any_store.begin_run(Run(profile="nightly", verdict=Verdict.PASS))
    gate = any_store.begin_run(Run(kind=RunKind.GATE, simulated=True, commit="a"))
    assert any_store.runs() == [gate, nightly, plain]
    assert any_store.runs(limit=1) == any_store.runs(simulated=True) == [gate]
    assert any_store.runs(kind=RunKind.RUN, profile="") == [plain]
    assert any_store.runs(commit="a", before=gate.id) == [plain]
    assert any_store.runs(finished=True) == any_store.runs(profile="nightly") == [nightly]


def test_a_result_comes_back_with_every_attempt_and_measurement(any_store):
    measured = Measurement(
        1e-5, "ours", (1e-5, 2e-5), 2e9, 3e6, "fp8", "events", ("throttled",), {"m": 4.0}, 0.7
    )
    facts = Facts("H100", "nvidia", "hopper", "sm_90", "9.0", "2.11", "3.6", "13", None, "580")
    attempts = (
        Attempt(Outcome.CRASHED, 1.0, 5.0, "a:0", None, "SIGSEGV", "stack", "setup", "bad card"),
        Attempt(Outcome.PASSED, 2.0, 7.0, "a:1", facts, properties={"label": "x"},
                measurements=(measured, Measurement(2.0))),
    )  # fmt: skip
    stored = Result("t.py::a[1]", "s", "H100", Outcome.FLAKY, False, "r", "m", 2.0, "c",
                    {"n": "1"}, "t.py::b", attempts)  # fmt: skip
    run = add_run(any_store, [stored])
    assert list(any_store.results(run.id)) == [stored]
    assert list(any_store.results(run.id, with_attempts=False)) == [replace(stored, attempts=())]
    assert any_store.facts(run.id) == [facts]


def test_node_ids_stay_exact_and_other_text_becomes_printable(any_store):
    ids = [NASTY, printable(NASTY), "t.py::long[" + random.Random(0).randbytes(9000).hex() + "]"]
    run = add_run(any_store, [result(i, "failed", message=NASTY, log=NASTY) for i in ids])
    found = list(any_store.results(run.id))
    assert {r.test for r in found} == set(ids) == set(any_store.durations("unit", "H100"))
    assert {r.message for r in found} == {r.deciding.log for r in found} == {printable(NASTY)}


def test_numbers_that_are_not_finite_lose_no_result(any_store):
    odd = Measurement(math.nan, flops=math.inf, bytes=10**25)
    run = add_run(any_store, [result(duration=math.nan, measurements=[odd])])
    (found,) = any_store.results(run.id)
    assert found.deciding.measurements == (Measurement(0.0, bytes=1e25),)


@pytest.mark.parametrize("seed", range(3))
def test_later_results_replace_earlier_ones_and_counts_follow(any_store, seed):
    rng = random.Random(seed)
    run = any_store.begin_run(Run())
    model = {}
    for _ in range(15):
        batch = [
            result(
                f"t.py::t{rng.randrange(12)}",
                rng.choice(list(Outcome)),
                hardware=rng.choice(["L4", "B200"]),
                suite=rng.choice("ab"),
                rule=rng.choice([None, "r"]),
                measurements=[Measurement(rng.random())] * rng.randrange(3),
            )
            for _ in range(rng.randrange(12))
        ]
        any_store.record(run.id, batch)
        model |= {(r.suite, r.test, r.hardware): r for r in batch}
    assert list(any_store.results(run.id)) == [model[key] for key in sorted(model)]
    counts = {}
    for r in model.values():
        counts.setdefault((r.suite, r.hardware), Counter())[r.outcome] += 1
    assert {k: dict(v) for k, v in any_store.counts(run.id).items()} == counts
    assert any_store.failing(run.id) == sum(r.fails_run for r in model.values())
    chosen = any_store.results(run.id, suite="a", hardware="L4", outcomes=[Outcome.FAILED])
    assert {r.test for r in chosen} == {
        t for (s, t, h), r in model.items() if (s, h, r.outcome) == ("a", "L4", "failed")
    }


def test_one_may_write_while_streaming_many_results(any_store):
    run = add_run(any_store, [result(f"t.py::t{i:04}") for i in range(1200)])
    stream = any_store.results(run.id)
    first = next(stream)
    any_store.record(run.id, [result("t.py::t1100", "failed")])
    rest = list(stream)
    assert len(rest) == 1199
    assert {r.deciding.outcome for r in [first, *rest]} == {Outcome.PASSED}


def test_durations_are_the_latest_and_keep_simulated_runs_apart(any_store):
    add_run(any_store, [result("a", duration=1), result("b", duration=2)])
    add_run(any_store, [result("a", duration=3), result("b", "not_run", duration=0)])
    add_run(any_store, [result("a", duration=9)], simulated=True)
    assert any_store.durations("unit", "H100", False) == {"a": 3, "b": 2}
    assert any_store.durations("unit", "H100", True) == {"a": 9}
    assert any_store.durations("unit", "L4", False) == any_store.durations("x", "H100") == {}


def test_what_belongs_to_a_run_comes_back(any_store):
    run_id = any_store.begin_run(Run()).id
    device = Device("box:0", "H100", "box", 0, "NVIDIA H100", "GPU-1", 80 << 30, "580")
    any_store.add_devices(run_id, [replace(device, driver="old")])
    any_store.add_devices(run_id, [device])
    assert any_store.devices(run_id) == [device]
    any_store.set_planned(run_id, "s", "H100", 3)
    any_store.set_planned(run_id, "s", "H100", 4)
    assert any_store.planned(run_id) == {("s", "H100"): 4}
    kept = Incident(IncidentKind.BAD_CARD, "ECC", Verdict.INCOMPLETE, "H100", device="box:0")
    any_store.add_incidents(run_id, [Incident(IncidentKind.STOPPED, NASTY), kept])
    any_store.clear_incidents(run_id, [IncidentKind.STOPPED])
    assert any_store.incidents(run_id) == [kept]
    finding = Finding(FindingKind.SLOWER, "t", "H100", "s", "5%")
    any_store.add_findings(run_id, [finding])
    assert any_store.findings(run_id) == [finding]
    timed = Comparison("t", "H100", "s", "", "slower", 1.05, 0.0, math.inf, 1.0, 1.05, 6, ("x",))
    any_store.add_comparisons(run_id, [timed])
    assert any_store.comparisons(run_id) == [timed]


def test_other_threads_may_use_the_store(any_store):
    run_id = any_store.begin_run(Run()).id
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda i: any_store.record(run_id, [result(f"t{i}")]), range(20)))
    assert any_store.counts(run_id) == {("unit", "H100"): {Outcome.PASSED: 20}}
