"""One search, on histories and tests that exist only here."""

import json
import random

import pytest

from gpumatrix.model.bisections import CommitSearch, Mark, Status, Symptom
from gpumatrix.workflows.bisect.bisector import Bisector, Trial
from gpumatrix.workflows.bisect.trials import ATTEMPTS

GOOD, BAD, SKIP = Trial(Mark.GOOD), Trial(Mark.BAD), Trial(Mark.SKIP, "it does not build")
FLAKE = Trial(Mark.GOOD, flaky=True)


def line(length):
    return {str(n): [str(n - 1)] for n in range(1, length + 1)}


def begin(parents, kind=Symptom.FAILURE, **options):
    bad = [*parents][-1] if parents else "0"
    state = CommitSearch("s", "default", "H100", "t.py::t", kind, 2, 2, 1, "0", bad)
    return Bisector(state, parents, **options)


def finish(bisector, trial, most=1000):
    tried = []
    while len(tried) < most and (commit := bisector.wanted()):
        bisector.take(commit, trial(int(commit)))
        tried.append(int(commit))
    return tried


def since(culprit, unbuilt=()):
    return lambda n: SKIP if n in unbuilt else BAD if n >= culprit else GOOD


def next_night(bisector, parents):
    stored = json.dumps(bisector.state.as_json())
    return Bisector(CommitSearch.from_json(json.loads(stored)), parents)


@pytest.mark.parametrize(
    ("length", "trial", "tried", "status", "suspects"),
    [
        (1, since(1), [1, 0], "found", "1"),
        (8, since(3), [8, 0, 4, 2, 3, 3, 2], "found", "3"),
        (8, since(0), [8, 0], "environment", ""),
        (0, since(0), [0], "environment", ""),
        (8, since(9), [8], "flaky", ""),
        (8, lambda n: FLAKE, [8], "flaky", ""),
        (3, since(2, [0]), [3, 0], "undecided", "123"),
        (4, since(3, [2]), [4, 0, 2, 1, 3], "undecided", "23"),
    ],
)
def test_conclusions(length, trial, tried, status, suspects):
    bisector = begin(line(length))
    assert finish(bisector, trial) == tried
    assert (bisector.state.status, bisector.suspects) == (status, list(suspects))


def test_a_proven_commit_is_only_confirmed_and_a_wrong_hint_is_overruled():
    bisector = begin(line(64))
    bisector.suggest("20")
    assert (finish(bisector, since(20)), bisector.suspects) == ([20, 19], ["20"])
    for culprit in (5, 19, 21, 50):
        bisector = begin(line(64))
        bisector.suggest("20")
        finish(bisector, since(culprit))
        assert (bisector.state.status, bisector.suspects) == (Status.FOUND, [str(culprit)])


def test_a_search_goes_on_and_no_commit_is_named_if_the_environment_changed_meanwhile():
    parents = line(16)
    first = begin(parents)
    assert finish(first, since(11), most=3) == [16, 0, 8]
    same, changed = next_night(first, parents), next_night(first, parents)
    assert (finish(same, since(11)), same.suspects) == ([12, 10, 11, 11, 10], ["11"])
    finish(changed, since(0))
    assert (changed.state.status, changed.suspects) == (Status.ENVIRONMENT, [])


def test_a_merge_is_named_only_if_both_sides_are_good():
    parents = {"1": ["0"], "2": ["1", "-5"]}  # -5 is an ancestor of the good commit
    bisector = begin(parents)
    assert -5 in finish(bisector, since(2))
    assert (bisector.suspects, bisector.state.note[:13]) == (["2"], "it is a merge")
    bisector = begin(parents)
    finish(bisector, lambda n: BAD if n in (2, -5) else GOOD)
    assert bisector.state.status is Status.UNDECIDED


def test_a_slowdown_needs_no_trial_of_its_good_end():
    bisector = begin(line(1), Symptom.SLOWDOWN)
    assert finish(bisector, lambda n: Trial(Mark.BAD, ratio=1.2)) == [1]
    assert (bisector.state.status, bisector.state.ratio) == (Status.FOUND, 1.2)
    bisector = begin(line(4), Symptom.SLOWDOWN, changed="it differs in driver (version)")
    finish(bisector, since(9))
    assert bisector.state.status is Status.ENVIRONMENT
    assert bisector.state.note.endswith("it differs in driver (version)")


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5, 0.7, 0.9])
def test_a_test_that_is_known_to_fail_by_chance_blames_no_commit(rate):
    r = random.Random(1)

    def trial(commit):
        fails = [r.random() < rate for _ in range(ATTEMPTS)]
        return BAD if all(fails) else FLAKE if fails[0] else GOOD

    for length in [1, 2, 8] * 60:
        bisector = begin(line(length), has_flaked=True)
        finish(bisector, trial)
        assert bisector.state.status is not Status.FOUND


def test_whatever_the_merges_the_gaps_and_the_budget_only_the_culprit_is_named():
    named = 0
    for r in map(random.Random, range(150)):
        parents, tips = {}, ["0"] * 3
        for name in map(str, range(1, 20)):
            branch = r.randrange(3)
            parents[name] = sorted({tips[branch], *r.sample(tips, r.random() < 0.3)})
            tips[branch] = name
        parents["20"] = sorted(set(tips))
        bad = {culprit := r.choice(list(parents))}
        for commit in parents:
            bad |= {commit} if bad.intersection(parents[commit]) else set()
        trials = dict.fromkeys(map(int, bad), BAD) | dict.fromkeys(r.sample(range(1, 20), 2), SKIP)
        bisector = begin(parents)
        while bisector.state.status is Status.OPEN:
            bisector = next_night(bisector, parents)
            finish(bisector, lambda n, trials=trials: trials.get(n, GOOD), most=r.randint(1, 9))
            assert culprit in bisector.suspects
        assert bisector.state.status in (Status.FOUND, Status.UNDECIDED)
        if bisector.state.status is Status.FOUND:
            assert bisector.suspects == [culprit]
            named += 1
    assert named > 100
