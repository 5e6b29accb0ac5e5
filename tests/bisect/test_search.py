import random

import pytest

from gpumatrix.model.bisections import Mark
from gpumatrix.workflows.bisect.search import Search


def line(length):
    return {str(n): [str(n - 1)] for n in range(length)}


def finish(parents, mark):
    search, steps = Search(parents), 0
    while (commit := search.next()) is not None:
        search.record(commit, mark(commit))
        steps += 1
    return search.suspects, steps


def on_a_line(culprit, broken=()):
    def mark(commit):
        if int(commit) in broken:
            return Mark.SKIP
        return Mark.BAD if int(commit) >= culprit else Mark.GOOD

    return mark


@pytest.mark.parametrize("culprit", [0, 1, 500, 1023])
def test_a_line_takes_the_logarithm(culprit):
    assert finish(line(1024), on_a_line(culprit)) == ([str(culprit)], 10)


def test_a_long_stretch_that_does_not_build_is_jumped_over():
    suspects, steps = finish(line(1024), on_a_line(900, range(400, 600)))
    assert suspects == ["900"]
    assert steps <= 13


def test_a_culprit_among_commits_that_do_not_build_leaves_them_all():
    assert finish(line(20), on_a_line(8, range(7, 10)))[0] == ["7", "8", "9", "10"]


@pytest.mark.parametrize("seed", range(50))
def test_the_culprit_is_found_among_merges(seed):
    r = random.Random(seed)
    parents, tips = {}, ["good"] * 3
    for name in map(str, range(40)):
        branch = r.randrange(3)
        parents[name] = [tips[branch], *r.sample(tips, r.random() < 0.3)]
        tips[branch] = name
    parents["bad"] = tips
    culprit = r.choice(list(parents))
    bad = {culprit}
    for commit, its_parents in parents.items():
        if bad.intersection(its_parents):
            bad.add(commit)
    broken = set(r.sample(list(parents), seed % 5))

    def mark(commit):
        return Mark.SKIP if commit in broken else Mark.BAD if commit in bad else Mark.GOOD

    suspects, _ = finish(parents, mark)
    assert culprit in suspects
    assert len(set(suspects) - broken) <= 1
