import random
from collections import Counter

from gpumatrix.model import IncidentKind, Outcome
from gpumatrix.model.messages import End
from gpumatrix.scheduler.state import Limits
from tests.scheduler.world import World, fake


def world_of(tests, devices=1, slots=1, known=False, **limits):
    world = World({"gpu": tests}, Limits(**limits), known=known)
    world.add_node("gpu", devices, slots)
    return world


def sound(number, seconds=0.1, file="f.py"):
    return [fake(f"{file}::t{n}", seconds) for n in range(number)]


def test_a_fault_is_blamed_on_one_test():
    world = world_of([fake("f.py::bad", nature="fault"), *sound(20)]).run()
    assert Counter(world.outcomes().values()) == {Outcome.FAULTED: 1, Outcome.PASSED: 20}
    assert world.outcomes()["f.py::bad"] is Outcome.FAULTED


def test_a_failure_is_retried_on_another_card():
    world = world_of([fake("f.py::bad", nature="fail")], devices=2).run()
    first, second = world.result("f.py::bad").attempts
    assert first.device != second.device


def test_without_retries_a_failure_runs_once():
    world = world_of([fake("f.py::t", nature="flaky")], retries=0).run()
    assert world.outcomes() == {"f.py::t": Outcome.FAILED}
    assert world.runs["f.py::t"] == 1


def test_of_hundreds_with_one_cause_only_a_sample_is_retried():
    world = world_of([fake(f"f.py::t{n}", nature="fail") for n in range(400)]).run()
    assert set(world.outcomes().values()) == {Outcome.FAILED}
    assert Counter(world.runs.values()) == {2: 20, 1: 380}


def test_messages_that_all_differ_do_not_cost_a_process_each():
    tests = [fake(f"f.py::t{n}", nature="fail") for n in range(1000)]
    for number, test in enumerate(tests):
        test.message = f"KeyError: 'op{number}'"
    assert Counter(world_of(tests).run().runs.values()) == {2: 220, 1: 780}


def test_a_sample_that_passes_speaks_for_no_other_test():
    tests = [fake(f"f.py::t{n}", nature="flaky" if n % 2 else "fail") for n in range(60)]
    world = world_of(tests, hunt_seconds=0).run()
    assert Counter(world.outcomes().values()) == {Outcome.FLAKY: 30, Outcome.FAILED: 30}


def test_a_card_that_fails_what_its_siblings_pass_is_quarantined():
    world = world_of([*sound(300), fake("f.py::bad", nature="fail")], devices=3)
    world.bad_cards.add("gpu-0:1")
    world.run()
    assert Counter(world.outcomes().values()) == {Outcome.PASSED: 300, Outcome.FAILED: 1}
    assert [(i.kind, i.device) for i in world.incidents] == [(IncidentKind.BAD_CARD, "gpu-0:1")]


def test_flaky_tests_do_not_make_a_card_bad():
    world = world_of([fake(f"f.py::t{n}", nature="flaky") for n in range(10)], devices=2).run()
    assert set(world.outcomes().values()) == {Outcome.FLAKY}
    assert not world.incidents


def test_when_the_only_card_is_bad_nothing_is_blamed():
    world = world_of(sound(5))
    world.startup = 0.01
    world.bad_cards = world.failing_canaries = {"gpu-0:0"}
    assert set(world.run().outcomes().values()) == {Outcome.NOT_RUN}


def test_the_polluter_is_named():
    tests = [*sound(40), fake("f.py::victim", polluter="f.py::t13")]
    victim = world_of(tests).run().result("f.py::victim")
    assert (victim.outcome, victim.polluter) == (Outcome.FLAKY, "f.py::t13")


def test_the_search_for_a_polluter_keeps_to_its_budget():
    tests = [*sound(40, seconds=1), fake("f.py::victim", polluter="f.py::t13")]
    world = world_of(tests, hunt_seconds=10).run()
    assert "ran out of time" in world.result("f.py::victim").note
    assert world.now < 40 + 10 + 3


def test_a_file_that_crashes_on_import_is_one_error():
    world = world_of(sound(3), slots=2)
    world.broken_files["broken.py"] = End.CRASHED
    outcomes = world.run().outcomes()
    assert outcomes.pop("broken.py") is Outcome.ERROR
    assert list(outcomes.values()) == [Outcome.PASSED] * 3


def test_a_device_goes_to_a_higher_priority_when_its_current_test_ends():
    world = world_of(sound(1000, seconds=0.05), known=True)
    world.at(5, world.claim, "gpu-0:0", 10)
    world.at(5.2, lambda: world.incidents.append(set(world.leased)))
    world.run()
    assert world.incidents == [set()]
    assert set(world.runs.values()) == {1}


def test_a_node_that_joins_is_used():
    world = world_of(sound(200))
    world.at(2, world.add_node, "gpu")
    world.run()
    assert {s.attempts[0].device for s in world.settled.values()} == {"gpu-0:0", "gpu-1:0"}


def test_long_tests_go_first():
    rng = random.Random(1)
    tests = [fake(f"f{n % 9}.py::t{n}", min(40, 0.2 * rng.paretovariate(1.2))) for n in range(500)]
    world = world_of(tests, devices=8, known=True).run()
    bound = max(sum(t.seconds for t in tests) / 8, max(t.seconds for t in tests))
    assert world.now - world.startup < 1.03 * bound


def test_long_tests_go_first_among_those_of_one_rank():
    tests = [*sound(100), fake("f.py::long", 10), *sound(4, file="changed.py")]
    world = world_of(tests, devices=2, known=True)
    world.rank = lambda test: not test.startswith("changed.py")
    assert world.run().now - world.startup < 10.5
    assert all(test.startswith("changed.py") for test in list(world.outcomes())[:4])


def test_slow_tests_hidden_in_a_batch_are_taken_back():
    tests = [*sound(2000, seconds=0.001), *(fake(f"f.py::slow{n}", 10) for n in range(4))]
    assert world_of(tests, devices=4).run().now < 12


def test_a_group_stays_in_one_process():
    tests = [fake(f"f{n}.py::t", group="g" if n % 2 else None) for n in range(20)]
    world = world_of(tests, devices=4).run()
    assert len({world.result(t.planned.id).attempts[0].device for t in tests[1::2]}) == 1


def test_benchmarks_run_while_other_devices_test():
    world = World({"gpu": sound(100), ("benchmarks", "gpu"): sound(5, file="b.py")})
    world.add_node("gpu", 2, 2)
    starts = {begin.target.suite: when for when, begin in reversed(world.run().begun)}
    assert max(starts.values()) < 0.1


def test_without_a_history_free_workers_join_the_file_whose_tests_take_longest():
    quick = [test for name in "abc" for test in sound(4, 1.0, f"{name}.py")]
    middling, long = sound(8, 3.0, "d.py"), sound(4, 20.0, "e.py")
    world = world_of([*quick, *middling, *long], slots=5).run()
    assert world.now < 26  # every long test has begun when the quick files end, after 4 seconds
