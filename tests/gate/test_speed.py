"""The gate on real repositories: speed."""

import json

import pytest

from tests.gate.projects import CLOCK, USE_THE_CLOCK, findings

pytestmark = pytest.mark.all_plugins


BENCHMARKS = """
    import os, pytest, clock, costs

    @pytest.mark.parametrize("name", costs.COSTS)
    def test_speed(gpu_benchmark, name):
        with open(NOTES / "ran", "a") as file:
            print(name, costs.SIDE, os.getpid(), os.environ["GPUMATRIX_DEVICE"], file=file)
        gpu_benchmark(lambda: clock.work(costs.COSTS[name]))

    @pytest.mark.benchmark(timer=clock.read)
    def test_other_fixture(benchmark):
        benchmark.pedantic(clock.work, [costs.COSTS["slow"]], rounds=3)
"""
FILES = {"clock.py": CLOCK, "conftest.py": USE_THE_CLOCK, "test_speed.py": BENCHMARKS}


def costs(side, **costs):
    return {"costs.py": f"SIDE, COSTS = {side!r}, {costs}"}


def test_only_the_slowed_benchmarks_block(repo):
    lenient = {"thresholds": [{"tests": "*[lenient]", "threshold": 0.2}]}
    matrix = {"hardware_matrix.yaml": json.dumps({"version": 1, "gate": lenient})}
    base = costs("base", same=1, slow=1, fast=1, lenient=1)
    repo.branch(
        FILES | matrix | base, costs("head", same=1, slow=1.05, fast=0.9, lenient=1.1, new=1)
    )
    ran = repo.gate(hardware="L4")
    assert findings(ran) == {
        "test_speed[slow]": "slower",
        "test_other_fixture": "slower",
        "test_speed[fast]": "faster",
    }, ran
    assert ran.code == 1
    [slow] = [each for each in ran.report["comparisons"] if each["test"].endswith("[slow]")]
    assert 1.02 < slow["low"] < slow["ratio"] < slow["high"] < 1.08
    assert "1 new benchmark" in ran.out

    lines = [line.split() for line in repo.project.lines("ran")]
    _, sides, processes, devices = zip(*[x for x in lines if x[0] == "slow"][1:], strict=True)
    assert sides[:8] == ("base", "head", "head", "base", "head", "base", "base", "head")
    assert (len(set(processes)), len(set(devices))) == (len(sides), 1)
    assert sum(line[0] == "lenient" for line in lines) < len(sides)


def test_a_spent_budget_is_inconclusive_and_does_not_block(repo):
    repo.branch(FILES | costs("base", slow=1, mended=None), costs("head", slow=2, mended=1))
    ran = repo.gate("--budget=0")
    kinds = {(each["test"].split("::")[1], each["kind"]) for each in ran.report["findings"]}
    assert kinds == {
        ("test_speed[slow]", "inconclusive"),
        ("test_other_fixture", "inconclusive"),
        ("test_speed[mended]", "inconclusive"),
        ("test_speed[mended]", "fixed"),
    }, ran
    assert ran.code == 0
    assert "budget of 0 s ran out" in ran.out
    assert "not compared, failed on the base: TypeError" in ran.out


def test_a_slowdown_on_the_real_clock(repo):
    test = "import time\ndef test_nap(gpu_benchmark): gpu_benchmark(lambda: time.sleep(%s))"
    repo.branch({"test_nap.py": test % 0.002}, {"test_nap.py": test % 0.02})
    ran = repo.gate()
    assert (ran.code, findings(ran)) == (1, {"test_nap": "slower"}), ran
