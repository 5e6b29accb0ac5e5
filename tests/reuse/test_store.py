import dataclasses

import pytest

from gpumatrix.model import Run, Target
from gpumatrix.model.inputs import PROCESS, Input, InputKind, Observed, Recording
from gpumatrix.store import Store, inputs, pruning

TARGET = Target("ops", "default", "H100")
A, B, C = (Input(InputKind.CODE, "lib.py", name, line) for line, name in enumerate("abc"))


@pytest.fixture
def store(tmp_path):
    with Store.open(str(tmp_path / "store")) as store:
        yield store


def part(test, *used):
    """Each input has run under the one before it."""
    recording = Recording(collected={"t::one": None, "t::two": "group"}, files={"lib.py": "12"})
    numbers = range(1, len(used) + 1)
    above = {number: 1 << number - 1 for number in numbers[1:]}
    recording.observe(Observed(1, (PROCESS, *used), above, test, tuple(numbers)))
    return recording


def test_the_parts_of_shards_are_read_as_one_recording(store):
    run = store.begin_run(Run())
    inputs.add_recording(store, run.id, TARGET, part("t::one", A, B))
    inputs.add_recording(store, run.id, TARGET, part("t::two", C, B))
    whole = inputs.recordings(store, run.id)[TARGET]
    used = {test: {whole.inputs[n] for n in numbers} for test, numbers in whole.tests.items()}
    assert used == {"t::one": {A, B}, "t::two": {C, B}}
    assert {whole.inputs[n] for n in whole.above[whole.inputs.index(B)]} == {A, C}
    assert whole.collected == {"t::one": None, "t::two": "group"}


@pytest.mark.parametrize("data", ["", "AAAA", "eJyrrgUAAXUA+Q=="])
def test_a_damaged_recording_is_refused(store, data):
    run = store.begin_run(Run())
    inputs.add_parts(store, run.id, [inputs.Part(TARGET, inputs.PartKind.RECORDING, "x", data)])
    with pytest.raises(ValueError):
        inputs.recordings(store, run.id)


def test_a_recording_whose_numbers_lead_nowhere_is_refused(store):
    run = store.begin_run(Run())
    broken = dataclasses.replace(part("t::one", A), tests={"t::one": frozenset({7})})
    inputs.add_recording(store, run.id, TARGET, broken)
    with pytest.raises(ValueError):
        inputs.recordings(store, run.id)


def test_pruning_drops_a_recording(store):
    run = store.begin_run(Run())
    inputs.add_recording(store, run.id, TARGET, part("t::one", A))
    assert inputs.recorded_runs(store, TARGET, 5) == [run.id]
    pruning.prune(store, [run.id])
    assert inputs.recorded_runs(store, TARGET, 5) == []
