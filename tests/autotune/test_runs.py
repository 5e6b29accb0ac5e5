"""``--autotune`` through the command line, with a stand-in for the card."""

from pathlib import Path

import pytest

from gpumatrix.store import Store
from gpumatrix.store.fingerprints import fingerprints_of
from tests.gate.repositories import Repo

KERNELS = """
import triton, triton.language as tl
from card import Card

card = Card()
triton.runtime.driver.set_active(card)

@triton.autotune([triton.Config({}, num_warps=n) for n in (8, 1, 4)], key=["n"])
@triton.jit
def fill(out, n):
    tl.store(out, n)

def warps(n):
    card.timed.clear()
    fill[(1,)](triton.MockTensor(tl.float32), n)
    return {"launched": card.launches[-1], "timed": len(card.timed)}
"""
TESTS = """
import pytest, kernels

@pytest.fixture
def launch(record_property):
    return lambda n: [record_property(*each) for each in kernels.warps(n).items()]

def test_one(launch): launch(3)
def test_two(launch): launch(3)
def test_speed(launch, gpu_benchmark): launch(3)
"""
MATRIX = """
version: 1
suites: {unit: {paths: [test_a.py]}}
profiles: {quick: {autotune: recorded}}
"""


@pytest.fixture(scope="module")
def full(shared_project):
    files = {"kernels.py": KERNELS, "test_a.py": TESTS, "hardware_matrix.yaml": MATRIX}
    files["card.py"] = Path(__file__).with_name("card.py").read_text()
    Repo(shared_project.root).commit(files | {".gitignore": "__pycache__\n"})
    return shared_project.run("--hardware=L4")


def launches(ran):
    assert ran.report, ran
    return {
        r["test"].partition("::")[2]: (r["autotune"], *map(int, r["properties"].values()))
        for r in ran.results
    }


def notes(ran):
    return "\n".join(note["message"] for note in ran.incidents("note"))


def test_a_full_run_times_a_key_once_and_says_what_that_cost(full):
    found = launches(full)
    assert found.pop("test_speed") == ("full", 4, 2)
    assert sorted(found.values()) == [("full", 4, 0), ("full", 4, 2)]
    seconds = full.report["run"]["gpu_seconds"]
    parts = [seconds[use] for use in ("compiling", "autotuning", "tests", "idle")]
    assert sum(parts) == pytest.approx(seconds["held"], abs=0.01)
    assert seconds["compiling"] > 0
    assert [one["kernel"] for one in seconds["kernels"]] == ["kernels.fill"]
    assert "GPU seconds:" in full.out
    assert "differs from those" not in notes(full)


def test_a_profile_takes_the_winners_of_its_own_kind_of_card(full, shared_project):
    ran = shared_project.run("--profile=quick", "--hardware=L4,B200", "--", "-k", "one")
    found = {r["hardware"]: (r["autotune"], r["properties"]) for r in ran.results}
    assert found == {
        "L4": ("recorded", {"launched": "4", "timed": "0"}),
        "B200": ("recorded", {"launched": "1", "timed": "0"}),
    }
    assert [n["hardware"] for n in ran.incidents("note") if "no winner" in n["message"]] == ["B200"]
    assert "autotune recorded" in ran.out
    with Store.open(str(shared_project.root / ".gpumatrix")) as store:
        for run, policy in ((full, "none"), (ran, "recorded")):
            for each in fingerprints_of(store, run.report["run"]["id"]).values():
                assert each[0].arguments.get("autotune", "none").startswith(policy)


def test_a_gate_pins_both_sides_and_counts_both(full, shared_project):
    shared_project.write({"test_a.py": TESTS.replace("two(launch): launch(3)", "two(): 1 / 0")})
    ran = shared_project.run(
        "--base=main",
        "--hardware=L4",
        "--autotune=first",
        "--retries=0",
        "--fix-search=0",
        command="gate",
    )
    assert ran.code == 1, ran
    assert launches(ran) == {
        "test_one": ("first", 1, 0),
        "test_two": ("first",),
        "test_speed": ("full", 4, 2),
    }
    assert "under full: 1 benchmark" in notes(ran)
    assert "--autotune first" in ran.out.partition("gpumatrix run")[2].splitlines()[0]
    with Store.open(str(shared_project.root / ".gpumatrix")) as store:
        bases = store.runs(kind="probe")
    assert {base.autotune for base in bases} == {"first"}
    own = sum(ran.report["run"]["time_spent"][use] for use in ("collection", "tests", "idle"))
    assert ran.report["run"]["gpu_seconds"]["held"] > own + bases[0].gpu_seconds.held


def test_an_unknown_policy_is_refused(project):
    ran = project.run("--autotune=frist")
    assert ran.code == 2
    assert "--autotune: unknown policy 'frist'" in ran.err
