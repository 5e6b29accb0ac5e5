import random
from collections import Counter

import pytest

from gpumatrix.analysis.shards import Checksum, Shard, divide
from gpumatrix.engine.sharding import Sharding
from gpumatrix.engine.targets import Targets
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Suite
from gpumatrix.model import RunKind, Target
from gpumatrix.model.messages import Planned
from gpumatrix.store.shard_queries import settled_durations
from tests.merge.jobs import target
from tests.store.samples import add_run, result


@pytest.mark.parametrize("seed", range(30))
def test_a_division_is_whole_balanced_and_keeps_groups_in_any_order(seed):
    chance = random.Random(seed)
    tests = [
        Planned(f"f{n % 7}.py::t{n % 31}[{n}]", group=chance.choice([None] * 40 + ["a", "b"]))
        for n in range(chance.randrange(1, 400))
    ]
    durations = {test.id: 0.01 + chance.lognormvariate(0, 1.5) for test in tests}
    total = chance.randint(2, 9)
    shards = divide(tests, durations, total, chance.randint(1, total))
    assert shards.keys() == durations.keys() and set(shards.values()) <= set(range(1, total + 1))
    assert divide(tests, durations, total) == divide(
        chance.sample(tests, len(tests)), durations, total
    )
    loads, units = Counter(), Counter()
    for test in tests:
        loads[shards[test.id]] += durations[test.id]
        units[test.group or test.id] += durations[test.id]
    for group in "ab":
        assert len({shards[test.id] for test in tests if test.group == group}) <= 1
    even = loads.total() / total
    assert max(loads.values()) <= even + max(even / 10, *units.values()) + 1e-3


def test_a_long_test_gets_a_shard_to_itself_and_small_files_stay_whole():
    tests = [Planned("long.py::t"), *(Planned(f"f{n // 3}.py::t{n}") for n in range(90))]
    shards = divide(tests, {"long.py::t": 45, "f0.py::t0": 1, "f0.py::t1": 1}, 3)
    assert sorted(Counter(shards.values()).values()) == [1, 45, 45]
    assert len({(test.partition("::")[0], shard) for test, shard in shards.items()}) == 31


def test_checksums_tell_a_partition_from_an_exchange():
    whole = Checksum.of("abcd")
    assert Checksum.total([Checksum.of("ad"), Checksum.of("cb")]) == whole
    assert Checksum.total([Checksum.of("ab"), Checksum.of("bc")]) != whole


@pytest.mark.parametrize("text", ["0/2", "3/2", "1/0", "1", "", "a/b", "-1/2", "1/1001", "1/2/3"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(UsageError, match=r"--shard: .* is not I/N"):
        Shard.parse(text)


def test_a_command_goes_to_one_shard_whole():
    suites = {"native": Suite("native", command="ctest"), "unit": Suite("unit")}
    both, got = [Target(name, "default", "L4") for name in suites], Counter()
    for number in (1, 2, 3):
        targets = Targets(chosen=list(both), planned=list(both))
        Sharding(Shard(number, 3), suites).narrow(targets)
        got.update(each.suite for each in targets.chosen)
    assert got == {"native": 1, "unit": 3}


def test_jobs_that_share_a_store_see_the_same_durations(any_store):
    def add(seconds, tests=4, **more):
        results = [result(f"t.py::{n}", duration=seconds) for n in range(tests)]
        add_run(any_store, results, **more)
        return set(settled_durations(any_store, target("H100"), False)[1].values())

    assert add(1, partial=True, request={"shard": "1/2"}) == set()
    assert add(2, partial=True) == {2}
    assert add(3, tests=1, partial=True) == {2}
    assert add(4, kind=RunKind.PROBE) == add(5, simulated=True) == add(6, verdict=None) == {2}
    assert add(7) == add(8, kind=RunKind.GATE) == {7}
