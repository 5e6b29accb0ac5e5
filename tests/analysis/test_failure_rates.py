"""The comparison of failure rates, on tests that are coins."""

import itertools
import math
import random
from collections import Counter

import pytest

from gpumatrix.analysis.failure_rates import Tally, evidence_of_rise, rules_out_rise
from gpumatrix.analysis.reruns import Question, Reruns
from gpumatrix.analysis.suspect import Answer
from gpumatrix.model import Attempt, Outcome, ResultKey, Target

NEW, OLD, GONE, OPEN = Answer.NEW, Answer.OLD, Answer.GONE, Answer.OPEN
PASS = Attempt(Outcome.PASSED, 0.01)
BUSY, WRONG = (Attempt(Outcome.FAILED, 0.01, message=m) for m in ("OSError: busy", "OSError: no"))
OTHER = Attempt(Outcome.FAILED, 0.01, message="KeyError: twice")


def key(name):
    return ResultKey(Target("s", "default", "cpu"), f"t.py::{name}")


def coin(rate, rng, failure=BUSY):
    return lambda times, setting: [failure if rng.random() < rate else PASS for _ in range(times)]


def always(attempt):
    return lambda times, setting: [attempt] * times


def settle(questions, head, base, rounds=300, seconds=1000, alpha=0.005):
    """``head`` and ``base`` give the attempts in one process. Returns the answers and the runs."""
    reruns, runs = Reruns(questions, alpha), Counter()
    while reruns.rounds < rounds and (batches := reruns.batches(seconds)):
        for batch in batches:
            runs.update(batch.head)
            ours = {k: head(n, batch.setting) for k, n in batch.head.items()}
            reruns.add(batch, ours, {k: base(n, batch.setting) for k, n in batch.base.items()})
    return Counter(case.answer for case in reruns.cases.values()), runs


def answer(head, base, first=(BUSY, PASS), on_base=(PASS,), rounds=300, seconds=1000, **more):
    question = Question(key("t"), first, on_base, **more)
    (only,) = settle([question], head, base, rounds, seconds)[0]
    return only


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
def test_the_evidence_does_not_grow_at_any_common_rate(rate):
    """Its mean over all histories of three pairs of processes, with two runs in each."""
    chance = [math.comb(2, n) * rate**n * (1 - rate) ** (2 - n) for n in range(3)]
    mean = 0.0
    for failures in itertools.product(range(3), repeat=6):
        tallies = [Tally(n, 2) for n in failures]
        pairs = zip(tallies[::2], tallies[1::2], strict=True)
        mean += math.prod(chance[n] for n in failures) * evidence_of_rise(pairs)
    assert 0 < mean <= 1 + 1e-9


@pytest.mark.parametrize(
    ("head", "base", "ruled_out"),
    [
        ((2, 2), (2, 2), False),
        ((6, 6), (6, 6), True),
        ((20, 40), (20, 40), True),
        ((40, 40), (20, 40), False),
        ((20, 100), (2, 100), False),
        ((1, 300), (2, 300), True),
        ((1, 10), (1, 10), False),
    ],
)
def test_when_a_rise_is_ruled_out(head, base, ruled_out):
    assert rules_out_rise(Tally(*head), Tally(*base)) is ruled_out


@pytest.mark.parametrize(
    ("head", "base", "expected"),
    [(0.2, 0, NEW), (1, 0, NEW), (1, 0.2, NEW), (0.3, 0.02, NEW), (0.3, 0.3, OLD), (0, 0, GONE)],
)
def test_rates(head, base, expected):
    rng = random.Random(1)
    assert {answer(coin(head, rng), coin(base, rng)) for _ in range(10)} == {expected}


def test_many_equal_flakes_are_all_old():
    rng = random.Random(2)
    flake = coin(0.5, rng)
    questions = [Question(key(n), [BUSY, *flake(1, None)], flake(2, None)) for n in range(48)]
    assert settle(questions, flake, flake)[0] == {OLD: 48}


def test_runs_that_one_draw_decides_for_a_whole_process_do_not_block():
    rng = random.Random(3)

    def flake(times, setting):
        return [BUSY if rng.random() < 0.5 else PASS] * times

    assert NEW not in {answer(flake, flake) for _ in range(12)}


def test_a_failure_that_only_the_first_run_in_a_process_has_is_not_diluted():
    def cold(every):
        turns = itertools.count()
        return lambda times, _: [PASS if next(turns) % every else BUSY, *[PASS] * (times - 1)]

    assert answer(cold(1), cold(5), first=[BUSY, BUSY], on_base=[BUSY, PASS]) is NEW


@pytest.mark.parametrize("on_repeat", [BUSY, OTHER])
def test_a_test_that_cannot_be_repeated_does_not_hide_a_race(on_repeat):
    def spoiling(first):
        return lambda times, setting: [*first(1, setting), *[on_repeat] * (times - 1)]

    assert answer(spoiling(coin(0.3, random.Random(4))), spoiling(always(PASS))) is NEW


def test_an_old_flake_does_not_excuse_another_failure():
    rng = random.Random(5)
    assert answer(coin(0.3, rng, WRONG), coin(0.3, rng), [WRONG, PASS], [BUSY, PASS]) is NEW


def test_a_retry_by_a_plugin_counts_as_a_failure():
    retried = Attempt(Outcome.FLAKY, 0.01, message="OSError: busy")
    assert answer(coin(0.3, random.Random(6), retried), always(PASS), [retried]) is NEW


def test_a_failure_is_not_gone_before_its_first_process_has_been_replayed():
    def polluted(times, setting):
        return [BUSY if setting == ("a", "b") else PASS] * times

    first_process = {"original": lambda: ("a", "b")}
    assert answer(polluted, always(PASS), **first_process) is NEW
    assert answer(polluted, polluted, **first_process) is OLD
    assert answer(always(PASS), always(PASS), **first_process) is GONE
    assert answer(polluted, always(PASS), **first_process, seconds_of=lambda _: 5000) is OPEN


@pytest.mark.parametrize(
    ("head", "base", "expected"),
    [
        ([BUSY, PASS], [PASS], OPEN),
        ([BUSY, PASS], [BUSY, PASS], OPEN),
        ([BUSY, BUSY], [BUSY, PASS], OPEN),
        ([BUSY, BUSY], [PASS], NEW),
        ([BUSY, BUSY], [WRONG, WRONG], NEW),
        ([BUSY, BUSY], [BUSY, BUSY], OLD),
    ],
)
def test_without_time_only_steady_runs_are_an_answer(head, base, expected):
    assert answer(None, None, head, base, seconds=0) is expected


def test_a_test_that_the_reruns_do_not_reach_stays_open():
    assert answer(always(Attempt(Outcome.SKIPPED)), always(PASS)) is OPEN


def test_a_sample_speaks_for_many_steady_failures_of_one_cause():
    questions = [Question(key(n), [BUSY, BUSY], [PASS], "busy") for n in range(200)]
    answers, runs = settle(questions, always(BUSY), always(PASS))
    assert (answers, len(runs)) == ({NEW: 200}, 5)


def test_known_flakes_leave_more_of_alpha_to_the_others():
    questions = [Question(key(n), [BUSY], [PASS], known_flake=n > 0) for n in range(6)]
    risks = [case.suspect.risk for case in Reruns(questions, 0.01).cases.values()]
    assert (sum(risks), risks[0]) == pytest.approx((0.01, 0.005))


def test_a_sample_that_proves_old_does_not_leave_the_others_blocked():
    """Each side's first two attempts happened to repeat a number that is random."""
    rng = random.Random(0)

    def off(n):
        return Attempt(Outcome.FAILED, 0.01, message=f"assert {n} == 0")

    def side(times, setting):
        return [off(rng.choice([3, 5])) for _ in range(times)]

    questions = [Question(key(n), [off(3)] * 2, [off(5)] * 2, "one cause") for n in range(30)]
    assert settle(questions, side, side)[0] == {OLD: 30}
