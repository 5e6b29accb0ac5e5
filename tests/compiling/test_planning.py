"""What is compiled ahead, and by which node."""

import random
from collections import Counter

import pytest

from gpumatrix.model import Target
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.compiling import (
    CompileResult,
    CompileTask,
    Fetch,
    KernelUses,
    Parcel,
    Readiness,
    Specialisation,
    Stop,
    TargetUses,
    Tasks,
    Use,
)
from gpumatrix.scheduler.compile_plan import is_within, latest_uses, plan_work
from gpumatrix.scheduler.compile_queue import CompileQueue

FULL, RECORDED, FIRST = Autotune.FULL, Autotune.RECORDED, Autotune.FIRST
IEEE = (("TRITON_F32_DEFAULT", "ieee"),)


def use(name, variables=(), inherited=True, policies=tuple(Autotune), seconds=1.0):
    return Use(name, "", variables, inherited, policies, seconds)


def uses(test, *used, left=None):
    return KernelUses(test, used, (), left)


def planned(tests, policy=FIRST, workers=1, all_at_once=False):
    work = plan_work(tests, policy, str, workers, all_at_once)
    return [(one.wanted.functions, one.wanted.variables, one.awaited) for one in work]


def test_kernels_come_in_the_order_of_need_or_else_the_longest_first():
    tests = [uses("b", use("b1"), use("b2", seconds=9)), uses("a", use("a1"), use("a2"))]
    assert [name for name, *_ in planned(tests)] == ["a1", "a2", "b1", "b2"]
    assert [name for name, *_ in planned(tests, workers=2)] == ["a1", "b1", "a2", "b2"]
    assert planned(tests, all_at_once=True)[0][0] == "b2"


def test_a_variable_that_one_test_leaves_set_is_planned_for_those_that_inherit_it():
    tests = [uses("a", use("sets", IEEE, inherited=False), left=IEEE), uses("b", use("inherits"))]
    sure = [("sets", IEEE, True), ("inherits", (), True)]
    assert planned(tests) == [*sure, ("inherits", IEEE, True)]
    assert planned(tests, FULL) == [*sure, ("inherits", IEEE, False)]


@pytest.mark.parametrize(
    ("policies", "wanted", "chosen"),
    [
        ([FULL, RECORDED, FIRST], FULL, FULL),
        ([FULL, RECORDED, FIRST], RECORDED, RECORDED),
        ([RECORDED, FULL, FIRST], RECORDED, FULL),
        ([FIRST, FULL], FIRST, FIRST),
        ([FULL, RECORDED], FIRST, FULL),
        ([FIRST], FULL, FIRST),
    ],
)
def test_the_record_that_fits_the_policy_best_is_taken(policies, wanted, chosen):
    target = Target("ops", "default", "H100")
    records = [
        TargetUses(target, False, policy, time, uses("a", use(policy)))
        for time, policy in enumerate(policies)
    ]
    assert latest_uses(records, wanted) == [uses("a", use(chosen))]


class Pool:
    """Nodes that answer in any order. An entry is named by a toolchain and a task's number."""

    def __init__(self, rng, toolchains, users, tasks):
        self.rng, self.toolchains, self.users = rng, toolchains, users
        self.queue = CompileQueue()
        self.caches = {node: set() for node in toolchains}
        self.compiled = []
        self.serving = set()
        self.jobs = []
        self.tasks = [CompileTask(n, Specialisation(str(n), "", ())) for n in range(tasks)]
        for node in toolchains:
            self.queue.add_node(node, rng.randint(1, 3), node in users)

    def entry(self, node, number):
        return f"{self.toolchains[node]}/{number}"

    def run(self, lost=None):
        for node in self.users:
            self.queue.ask(node, self.tasks, range(len(self.tasks)))
        while self.hand_out():
            if lost and self.rng.random() < 0.05:
                self.queue.remove_node(lost)
            self.do(*self.jobs.pop(self.rng.randrange(len(self.jobs))))

    def hand_out(self):
        for node, order in self.queue.advance():
            if isinstance(order, Parcel):
                self.caches[node].add(order.entry)
            elif isinstance(order, Stop):
                self.serving.remove(node)
                self.jobs = [job for job in self.jobs if job[0] != node or type(job[1]) is Fetch]
            elif isinstance(order, Tasks):
                self.serving.add(node)
                self.jobs += [(node, task) for task in order.tasks]
            else:
                self.jobs.append((node, order))
        return self.jobs

    def do(self, node, job):
        cache = self.caches[node]
        if isinstance(job, Fetch):
            self.queue.received(node, Parcel(job.entry, b"" if job.entry in cache else None))
            return
        entry, readiness = self.entry(node, job.number), Readiness.READY
        if job.entry is None:
            readiness = Readiness.READY if entry in cache else Readiness.MISSING
        elif job.entry != entry:
            readiness = Readiness.OTHER_TOOLCHAIN
        elif entry not in cache:
            cache.add(entry)
            self.compiled.append((node, entry))
        self.queue.answered(node, CompileResult(job.number, readiness, entry))


@pytest.mark.parametrize("seed", range(150))
def test_each_user_gets_all_that_it_needs_and_nothing_is_compiled_twice(seed):
    rng = random.Random(seed)
    toolchains = {f"n{n}": rng.choice("aaab") for n in range(rng.randint(1, 5))}
    users = rng.sample(sorted(toolchains), rng.randint(1, len(toolchains)))
    pool = Pool(rng, toolchains, users, tasks=rng.randint(1, 40))
    for node in users:
        pool.caches[node] = {pool.entry(node, t.number) for t in pool.tasks if rng.random() < 0.2}
    had = set().union(*pool.caches.values())
    lost = rng.choice(sorted(toolchains)) if seed % 3 == 0 else None
    pool.run(lost)
    for node in set(users) - {lost}:
        assert pool.caches[node] == {pool.entry(node, task.number) for task in pool.tasks}
        assert pool.queue.awaited_on(node) == 0
    assert not pool.serving
    if not lost:
        times = Counter(entry for _, entry in pool.compiled)
        assert set(times.values()) <= {1}
        assert not had & times.keys()


def test_a_node_without_a_gpu_takes_a_share():
    pool = Pool(random.Random(0), {"gpu": "a", "cpu": "a"}, ["gpu"], tasks=30)
    pool.run()
    assert {node for node, _ in pool.compiled} == {"gpu", "cpu"}


def test_what_a_test_compiles_goes_to_the_other_users_only():
    pool = Pool(random.Random(0), dict.fromkeys(["one", "two", "cpu"], "a"), ["one", "two"], 0)
    pool.caches["one"].add("a/new")
    pool.queue.used("one", ["a/new"])
    pool.run()
    assert pool.caches == {"one": {"a/new"}, "two": {"a/new"}, "cpu": set()}


@pytest.mark.parametrize(
    ("path", "within"),
    [
        (".", True),
        ("./tests/ops/", True),
        ("tests/op", False),
        ("tests/ops/test_a.py::test_chunk", True),
        ("tests/ops/test_a.py::test_chunk[1]", True),
        ("tests/ops/test_a.py::test_chunk[2]", False),
        ("tests/ops/test_a.py::test_ch", False),
    ],
)
def test_paths_select_recorded_tests_as_they_select_in_pytest(path, within):
    assert is_within("tests/ops/test_a.py::test_chunk[1]", path) is within
