import math
import random

from gpumatrix.plugin.checks.sweep import Choice, Question, Sweep


def questions(rng):
    sizes = [rng.randint(2, 9) for _ in range(rng.randint(1, 12))]
    return [Question(f"k{n}", "", tuple(map(str, range(size)))) for n, size in enumerate(sizes)]


def swept(asked, passes):
    sweep, seen, again = Sweep(), set(), True
    while again:
        choices = {Choice(question, sweep.choose(question)) for question in asked(sweep.runs)}
        seen |= choices
        again = sweep.goes_on(passes(choices))
        assert sweep.runs < 100
    return sweep, seen


def test_every_config_runs_in_as_many_runs_as_the_widest_kernel_has():
    for seed in range(200):
        asked = questions(random.Random(seed))
        sweep, seen = swept(lambda run, asked=asked: asked, lambda choices: True)
        assert len(seen) == sweep.configs == sum(len(q.options) for q in asked)
        assert sweep.runs == max(len(q.options) for q in asked)
        assert sweep.kernels() == ({q.kernel for q in asked}, set())


def test_the_wrong_config_alone_is_blamed_in_few_more_runs():
    for seed in range(500):
        rng = random.Random(seed)
        asked = questions(rng)
        question = rng.choice(asked)
        wrong = Choice(question, rng.randrange(len(question.options)))
        sweep, _ = swept(lambda run, a=asked: a, lambda choices, w=wrong: w not in choices)
        assert list(sweep.blamed) == [wrong]
        most = max(len(q.options) for q in asked)
        assert sweep.runs <= most + math.ceil(math.log2(len(asked)))


def test_no_config_is_blamed_for_a_test_that_always_fails():
    asked = questions(random.Random(0))
    assert not swept(lambda run: asked, lambda choices: False)[0].blamed


def test_a_key_that_differs_in_every_run_is_covered_and_ends():
    sweep, _ = swept(lambda run: [Question("k", str(run), ("a", "b", "c"))], lambda choices: True)
    assert (sweep.runs, sweep.kernels()) == (3, ({"k"}, set()))


def test_a_kernel_that_only_the_first_run_launches_is_not_covered():
    once = [Question("k", "", ("a", "b"))]
    sweep, _ = swept(lambda run: [] if run else once, lambda choices: True)
    assert sweep.kernels() == (set(), {"k"})
