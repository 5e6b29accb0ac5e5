"""The gate on real repositories: speed."""

import json
import re
from xml.etree import ElementTree

import pytest

from tests.gate.projects import CLOCK, USE_THE_CLOCK, GitProject, findings
from tests.report.helpers import cli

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
PYTEST_BENCHMARK = {"pytest.ini": "[pytest]\naddopts = -p benchmark"}
# The clock is steady, so few pairs of processes will do. tests/analysis has the default alpha.
QUICK = {"alpha": 0.5}
ODD = "it's:2*3#"


def matrix(*accepted, **gate):
    content = {"version": 1, "gate": QUICK | gate, "accepted_slowdowns": accepted}
    return {"hardware_matrix.yaml": json.dumps(content)}


def costs(side, **costs):
    return {"costs.py": f"SIDE, COSTS = {side!r}, {costs}"}


@pytest.fixture(scope="module")
def blocked(shared_project):
    """A repository, and its gate. The base has an entry for "slow", and the change adds two."""
    repo, lenient = GitProject(shared_project), [{"tests": "*[lenient]", "threshold": 0.2}]
    spent, meant, exceeded = (
        {"tests": f"*[{name}]", "up_to": "8%", "reason": name} for name in ("slow", "meant", ODD)
    )
    base = dict.fromkeys(["same", "slow", "fast", "lenient", "meant", ODD], 1)
    head = base | {"slow": 1.05, "fast": 0.9, "lenient": 1.1, "new": 1, "meant": 1.05, ODD: 1.2}
    repo.branch(
        FILES | PYTEST_BENCHMARK | costs("base", **base) | matrix(spent, thresholds=lenient),
        costs("head", **head) | matrix(spent, meant, exceeded, thresholds=lenient),
    )
    return repo, repo.gate(hardware="L4")


def test_only_the_slowed_benchmarks_block(blocked):
    repo, ran = blocked
    assert findings(ran) == {
        "test_speed[slow]": "slower",
        "test_speed[meant]": "accepted_slowdown",
        f"test_speed[{ODD}]": "slower",
        "test_other_fixture": "slower",
        "test_speed[fast]": "faster",
    }, ran
    assert ran.code == 1
    [slow] = [each for each in ran.report["comparisons"] if each["test"].endswith("[slow]")]
    assert 1.02 < slow["low"] < slow["ratio"] < slow["high"] < 1.08
    assert "1 new benchmark" in ran.out
    for remark in ("the base has its entry already", "accepts only 8%", "can be deleted once"):
        assert remark in ran.out

    lines = [line.split() for line in repo.project.lines("ran")]
    _, sides, processes, devices = zip(*[x for x in lines if x[0] == "slow"][1:], strict=True)
    assert sides[:8] == ("base", "head", "head", "base", "head", "base", "base", "head")
    assert (len(set(processes)), len(set(devices))) == (len(sides), 1)
    assert sum(line[0] == "lenient" for line in lines) < len(sides)


def test_the_printed_entry_lets_the_slowdown_land_with_its_reason(blocked, monkeypatch, tmp_path):
    repo, before = blocked
    [entries] = re.findall(r"(?ms)^accepted_slowdowns:.*?\n\n", before.out)
    reason = "Rounds <b>well</b> now."
    entries = entries.replace("Not explained yet.", reason)
    repo.commit({"hardware_matrix.yaml": f"version: 1\ngate: {QUICK}\n{entries}"})
    one = f"test_speed.py::test_speed[{ODD}]"
    ran = repo.gate(one, "--bundle", tmp_path / "job.zip", hardware="L4")
    assert (ran.code, [*findings(ran).values()]) == (0, ["accepted_slowdown"]), ran
    assert "This change accepts a slowdown of up to" in ran.out

    monkeypatch.chdir(repo.path)
    files = {kind: tmp_path / kind for kind in ("json", "junit", "markdown", "html", "store")}
    code, out = cli("merge", tmp_path / "job.zip", *(f"--{k}={v}" for k, v in files.items()))
    assert code == 0, out
    [finding] = json.loads(files["json"].read_text())["findings"]
    [skipped] = ElementTree.parse(files["junit"]).iter("skipped")
    for text in (out, finding["message"], skipped.get("message"), files["markdown"].read_text()):
        assert re.search(rf"accepted up to 2\d%: {reason}", text)
    assert "%: Rounds &lt;b&gt;well" in files["html"].read_text()


@pytest.mark.cpu_only
def test_a_spent_budget_is_inconclusive_and_does_not_block(repo):
    base = FILES | PYTEST_BENCHMARK | costs("base", slow=1, mended=None)
    repo.branch(base, costs("head", slow=2, mended=1))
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


@pytest.mark.cpu_only
def test_a_slowdown_on_the_real_clock(repo):
    test = "import time\ndef test_nap(gpu_benchmark): gpu_benchmark(lambda: time.sleep(%s))"
    too_low = matrix({"tests": "*", "up_to": "10%", "reason": "The base has no matrix."})
    repo.branch({"test_nap.py": test % 0.002}, {"test_nap.py": test % 0.02} | too_low)
    ran = repo.gate()
    assert (ran.code, findings(ran)) == (1, {"test_nap": "slower"}), ran
    assert "this change accepts only 10%" in ran.out
