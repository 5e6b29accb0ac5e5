"""Random histories: each test ends with one outcome, the true one, and the run ends."""

import random

import pytest

from gpumatrix.model import Outcome
from gpumatrix.model.messages import End
from gpumatrix.scheduler.state import Limits
from tests.scheduler.world import World, fake

TRUTH = {
    "pass": {Outcome.PASSED},
    "hungry": {Outcome.PASSED},
    "fail": {Outcome.FAILED},
    "crash": {Outcome.CRASHED},
    "hang": {Outcome.TIMEOUT},
    "fault": {Outcome.FAULTED},
    # Its failure may be lost with a node, or never happen if its polluter ran elsewhere.
    "flaky": {Outcome.FLAKY, Outcome.PASSED},
    "victim": {Outcome.FLAKY, Outcome.PASSED},
}


def random_tests(rng, prefix):
    natures = ["pass"] * rng.choice([3, 30]) + list(TRUTH)
    tests = []
    for number in range(rng.randrange(25)):
        nature = rng.choice(natures)
        tests.append(
            fake(
                f"{prefix}{number % 3}.py::t{number}",
                rng.choice([0.001, 0.05, 0.5, 4]),
                nature,
                f"{prefix}0.py::t0" if nature == "victim" and number else None,
                gpus=rng.choice([1] * 15 + [2, 4]),
                exclusive=rng.random() < 0.1,
                group=rng.choice([None] * 8 + ["g"]),
            )
        )
    return tests


def random_world(seed):
    rng = random.Random(seed)
    kinds = ["a", "b"][: rng.randint(1, 2)]
    suites = rng.sample(["s", "other", "benchmarks"], rng.randint(1, 2))
    tests = {(s, k): random_tests(rng, f"{s}-{k}-") for s in suites for k in kinds}
    limits = Limits(retries=rng.randint(1, 2), retry_early=rng.random() < 0.3)
    world = World(tests, limits, seed, known=rng.random() < 0.5)
    # Each kind keeps one sound node with two devices, so that the truth can be known.
    for kind in kinds:
        world.add_node(kind, 2, rng.randint(1, 3))
    spare = [
        world.add_node(k, rng.randint(1, 3), rng.randint(1, 3)) for k in kinds * rng.randint(0, 2)
    ]
    if spare and rng.random() < 0.4:
        world.bad_cards.add(f"{spare[0]}:0")
        world.failing_canaries.add(f"{spare[0]}:0")
    if rng.random() < 0.2:
        world.broken_files["broken.py"] = rng.choice([End.CRASHED, End.TIMEOUT])
    for node in spare:
        if rng.random() < 0.5:
            world.at(rng.uniform(0, 8), world.lose_node, node)
    for _ in range(rng.randrange(4)):
        world.at(rng.uniform(0, 8), world.kill_a_process)
        world.at(rng.uniform(0, 8), world.add_node, rng.choice(kinds), rng.randint(1, 2))
        world.at(rng.uniform(0, 8), world.claim, rng.choice(list(world.devices)), rng.uniform(0, 6))
    return world, rng


def planned(world):
    return {
        (target, name): test
        for target, tests in world.tests.items()
        for name, test in tests.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(10))
def test_each_test_gets_its_true_outcome(batch):
    for seed in range(batch * 250, batch * 250 + 250):
        world, _ = random_world(seed)
        world.run()
        tests = planned(world)
        assert {key for key in world.settled if "::" in key[1]} == set(tests), seed
        for key, test in tests.items():
            settled = world.settled[key]
            if test.planned.gpus > 2 and settled.outcome is Outcome.NOT_RUN:
                assert "on one node" in settled.message, seed
            else:
                assert settled.outcome in TRUTH[test.nature], (seed, settled)
            assert settled.polluter in (None, test.polluter), seed
            assert world.times_settled[key] == 1 or world.bad_cards, seed
        assert not world.processes, seed
        assert world.scheduler.quarantined <= world.bad_cards, seed
        assert world.leased <= world.bad_cards, seed


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(4))
def test_a_run_that_is_stopped_or_loses_every_node_blames_no_sound_test(batch):
    for seed in range(10_000 + batch * 250, 10_250 + batch * 250):
        world, rng = random_world(seed)
        world.bad_cards.clear()
        if seed % 2:
            world.at(rng.uniform(0, 10), world.scheduler.stop, "stopped")
        else:
            for node in sorted(set(world.devices.values())):
                world.at(rng.uniform(0, 10), world.lose_node, node)
        world.run()
        uncollected = {i.target for i in world.incidents if "not collected" in i.message}
        for key, test in planned(world).items():
            if key[0] not in uncollected:
                assert world.times_settled[key] == 1, seed
                if test.nature in ("pass", "hungry"):
                    assert world.settled[key].outcome in (Outcome.PASSED, Outcome.NOT_RUN), seed
        assert not world.processes, seed
