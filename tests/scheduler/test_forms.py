"""Targets whose worker is a launcher or a command, among others and under random faults."""

import random

import pytest

from gpumatrix.model import IncidentKind
from gpumatrix.scheduler.state import Form, Limits
from tests.scheduler.test_fault_histories import TRUTH, planned, random_tests
from tests.scheduler.world import World, fake, target_of

NATIVE = target_of(("native", "a"))


class Watched(World):
    def _begin(self, begin):
        if (form := self.forms.get(begin.target)) is not None:
            assert (len(begin.devices), begin.alone) == (form.gpus, True)
            others = [p for p in self.processes.values() if p.begin.target == begin.target]
            assert not (form.is_command and others), "two runs of a command in one tree"
        super()._begin(begin)


@pytest.mark.parametrize("seed", range(60))
def test_each_test_gets_its_outcome_on_the_devices_of_its_form(seed):
    rng = random.Random(seed)
    form = Form(rng.randint(1, 3), rng.random() < 0.5)
    how = {"gpus": form.gpus, "exclusive": True, "group": "g" if form.is_command else None}
    natures = rng.choices(["pass", "fail", "flaky"], k=6)
    own = [fake(f"k::t{n}", nature=nature, **how) for n, nature in enumerate(natures)]
    tests = {("native", "a"): own, ("s", "a"): random_tests(rng, "s")}
    world = Watched(tests, Limits(retry_early=rng.random() < 0.5), seed, forms={NATIVE: form})
    devices = rng.randint(2, 5)
    world.add_node("a", devices, rng.randint(1, 3))
    world.at(rng.uniform(0, 4), world.kill_a_process)
    world.run()
    settled = {key: one for key, one in world.settled.items() if key[0] == NATIVE}
    if devices < form.gpus:
        assert not settled
        assert IncidentKind.MISSING_HARDWARE in {incident.kind for incident in world.incidents}
    else:
        assert len(settled) == len(own)
        assert all(one.outcome in TRUTH[planned(world)[key].nature] for key, one in settled.items())
