import math
import random

import pytest

from benchmarks import gate_replay
from gpumatrix.analysis.timing import LOOKS, Pair, SequentialTest, Speed, estimate, head_goes_first
from gpumatrix.analysis.timing_rounds import Benchmark, Rounds, duration, speed_findings
from gpumatrix.model import FindingKind, Measurement

NOISES = {
    "quiet": lambda r: r.gauss(0, 0.003),
    "loud": lambda r: r.gauss(0, 0.02),
    "two modes": lambda r: r.gauss(0, 0.001) + 0.04 * (r.random() < 0.5),
    "stalls": lambda r: r.gauss(0, 0.005) + (r.random() < 0.05) * r.random(),
}


def settle(noise, ratio, seed, risk=0.001):
    r = random.Random(seed)
    trial = SequentialTest(0.03, risk)
    while trial.open:
        trial.add(Pair(math.exp(noise(r)), ratio * math.exp(noise(r))))
    return trial.reading()


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
def test_false_alarms_stay_within_the_risk(noise):
    alarms = sum(settle(NOISES[noise], 1, s, 0.01).speed is Speed.SLOWER for s in range(2000))
    assert alarms <= 20


@pytest.mark.parametrize("noise", NOISES)
def test_a_slowdown_of_the_threshold_is_caught(noise):
    readings = [settle(NOISES[noise], 1.03, seed) for seed in range(400)]
    caught = [reading for reading in readings if reading.speed is Speed.SLOWER]
    assert len(caught) >= 380
    assert sum(reading.low < 1.03 < reading.high for reading in caught) >= 0.98 * len(caught)


def test_a_speed_up_mirrors_a_slowdown():
    assert settle(NOISES["quiet"], 1 / 1.05, 0).speed is Speed.FASTER


def test_a_significant_but_small_change_is_no_finding():
    assert settle(lambda r: 0, 1.01, 0).speed is Speed.SAME


def test_a_short_streak_is_not_enough_however_clean():
    trial = SequentialTest(0.03, 0.001)
    for _ in range(4):
        trial.add(Pair(1, 1.5))
    assert trial.open
    assert trial.reading().speed is Speed.INCONCLUSIVE


def test_hopeless_noise_ends_early_and_inconclusive():
    readings = [settle(lambda r: r.gauss(0, 0.3), 1, seed) for seed in range(20)]
    assert {reading.speed for reading in readings} == {Speed.INCONCLUSIVE}
    assert sorted(reading.pairs for reading in readings)[10] <= 24


def test_one_pair_gives_finite_numbers():
    reading = SequentialTest(0.03, 0.001, [Pair(1, 2)]).reading()
    assert (reading.speed, reading.ratio) == (Speed.INCONCLUSIVE, 2)
    assert 0 < reading.low < 1 < reading.high < math.inf


def test_flagged_pairs_are_left_out_unless_they_are_most():
    clean, flagged = Pair(1, 1), Pair(1, 2, ("throttled",))
    assert estimate([clean] * 3 + [flagged]).centre == 0
    assert estimate([clean] + [flagged] * 3).pairs == 4


def test_each_side_goes_first_equally_often():
    for pairs in LOOKS[1:]:
        assert sum(map(head_goes_first, range(pairs))) == pairs / 2


def test_rounds_go_on_only_where_the_answer_is_open():
    same, slow, new = (Benchmark("s", test) for test in ("same", "slow", "new"))
    rounds = Rounds(dict.fromkeys((same, slow, new), 0.03), risk=0.001)
    asked, one = [], Measurement(1, timer="events")
    while rounds.open:
        asked.append(rounds.open)
        head = {same: one, slow: Measurement(1.1, timer="events", flags=("throttled",)), new: one}
        rounds.add({same: one, slow: one}, head)
    assert asked == [[same, slow, new]] * 2 + [[same, slow]] + [[slow]] * 3
    assert rounds.unpaired == [new]
    [finding] = speed_findings(rounds.comparisons("H100"))
    assert (finding.kind, finding.test) == (FindingKind.SLOWER, "slow")
    assert finding.message == "+10.0% (+9.5% to +10.5%), 1.00 s to 1.10 s, 6 pairs, throttled"


@pytest.mark.parametrize("seconds", [0, -1, math.nan, math.inf])
def test_a_time_that_is_none_makes_no_pair(seconds):
    key = Benchmark("s", "t")
    rounds = Rounds({key: 0.03}, risk=0.001)
    rounds.add({key: Measurement(seconds)}, {key: Measurement(1)})
    assert rounds.comparisons("cpu") == []


def test_durations_have_three_digits():
    assert [duration(s) for s in (7.25e-6, 999.7e-6, 0.0123)] == ["7.25 us", "1.00 ms", "12.3 ms"]


def test_the_clock_needs_a_longer_streak_than_device_events():
    key = Benchmark("s", "t")
    rounds = Rounds({key: 0.03}, risk=0.001)
    while rounds.open:
        rounds.add({key: Measurement(1)}, {key: Measurement(1.7)})
    assert rounds.done == 12


@pytest.mark.slow
def test_timings_recorded_on_an_h200_block_only_when_they_should():
    _, recorded = gate_replay.load(gate_replay.RECORDED)
    chance = random.Random(1)
    assert gate_replay.false_blocks(recorded, 1000, chance) <= 0.01
    for pairs in recorded.values():
        assert gate_replay.caught(pairs, len(recorded), chance, 3, 300)[0] >= 0.95
