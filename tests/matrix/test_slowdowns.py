"""``accepted_slowdowns``: how it is read and checked, what it covers, and what a gate prints."""

import random

import pytest

from gpumatrix.errors import UsageError
from gpumatrix.matrix.lint import Collected, lint
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.matrix.slowdowns import Bound, added_bound, bounds_for
from gpumatrix.model import BenchmarkKey, Comparison, ResultKey, Run, Target
from gpumatrix.model.findings import Speed
from gpumatrix.summary.slowdown_entries import entries_as_yaml
from tests.matrix.samples import TODAY, facts

HEAD = "version: 1\nvariants: {a: , b: }\nsuites: {s: , t: }\n"


def with_entries(*entries):
    lines = "".join(f"  - {{{entry}}}\n" for entry in entries)
    return parse_matrix(f"{HEAD}accepted_slowdowns:\n{lines}")


def bounds(matrix, test="b.py::mm", name="", target=("s", "a", "L4")):
    key = BenchmarkKey(ResultKey(Target(*target), test), name)
    return bounds_for(matrix.accepted_slowdowns, key, facts(target[2]))


@pytest.mark.parametrize("typed", ["10%", "0.1", "10 %", "+10%", "'10.0%'", ".10"])
def test_ways_to_write_a_tenth(typed):
    assert bounds(with_entries(f"tests: '*', up_to: {typed}, reason: x")) == (Bound(0.1, "x"),)


@pytest.mark.parametrize(
    "typed", ["10", "1.1", "1.1x", "0.9", "-10%", "0%", "'10,5%'", "1_0%", "inf%", "10us"]
)
def test_a_bound_that_could_be_misread_is_refused(typed):
    with pytest.raises(UsageError, match=r"(?s)yaml:5: accepted_slowdowns: up_to: .*write 10% or"):
        with_entries(f"tests: '*', up_to: {typed}, reason: x")


@pytest.mark.parametrize(
    ("more", "error"),
    [
        ("", "'reason' is missing.*needs tests, up_to and reason"),
        ("reason: ' '", "reason: is empty"),
        ("reason: x, measurements: ours", "did you mean 'measurement'"),
        ("reason: x, measurement: ", "has no value"),
        ("reason: x, when: {hardware: }", "has no value"),
        ("reason: x, when: {hardware: H10}", "did you mean 'H100'"),
        ("reason: x, when: {torch: '>=3'}", "unknown key 'torch'"),
    ],
)
def test_an_entry_with_a_mistake_is_refused(more, error):
    with pytest.raises(UsageError, match=f"(?s)yaml:5: accepted_slowdowns: .*{error}"):
        with_entries(f"tests: '*', up_to: 10%, {more}")


def test_check_finds_entries_that_cannot_be_meant(tmp_path):
    matrix = with_entries(
        r"tests: 'b.py::mm[a\*b]', up_to: 9%, reason: x",
        "tests: 'b.py::mm[a+]', up_to: 9%, reason: x",
        "tests: '*', when: {vendor: amd, hardware: L4}, up_to: 9%, reason: x",
        "tests: '*', up_to: 9%, reason: Not explained yet.",
    )
    found = lint(matrix, tmp_path, TODAY, Collected([facts("L4")], [("b.py::mm[a*b]", {})]))
    assert [(one.line, one.message.removeprefix("accepted_slowdowns: ")) for one in found] == [
        (6, "'b.py::mm[a+]' matches no collected test"),
        (7, "no device can have hardware L4 together with vendor amd"),
        (8, "it has no reason yet"),
    ]
    assert found[0].hint.startswith("did you mean 'b.py::mm[")


@pytest.mark.parametrize(
    ("before", "after", "added"),
    [
        ([], [(0.1, "a")], (0.1, "a")),
        ([(0.1, "a")], [(0.1, "a")], None),
        ([(0.1, "a")], [(0.1, "a"), (0.1, "a")], None),
        ([(0.1, "a")], [(0.1, "reworded")], None),
        ([(0.1, "a")], [(0.08, "lowered")], None),
        ([(0.1, "a")], [], None),
        ([(0.1, "a")], [(0.32, "a")], (0.2, "a")),
        ([(0.1, "a")], [(0.1, "a"), (0.05, "b")], (0.05, "b")),
        ([], [(0.1, "a"), (0.05, "b")], (0.1, "a")),
    ],
)
def test_only_what_a_change_adds_or_raises_counts(before, after, added):
    assert added_bound([Bound(*one) for one in before], [Bound(*one) for one in after]) == added


@pytest.mark.parametrize("seed", range(20))
def test_the_printed_entries_cover_the_slower_benchmarks_and_no_other(seed):
    pick = random.Random(seed)
    pieces = [*"**\\x'\"#:,[]{}`%&é\u00a0\u2028\x1b\t ", ": ", "::"]
    tests = {f"b.py::mm[{''.join(pick.choices(pieces, k=pick.randrange(4)))}]" for _ in range(6)}
    targets = [("s", "a", "L4"), ("t", "a", "L4"), ("s", "b", "L4"), ("s", "a", "H100")]
    timed = [
        Comparison(
            test, on, suite, name, speed, ratio, 1.01, ratio * 1.02, 1, ratio, 6, (), variant
        )
        for test in sorted({*tests, "b.py::mm[*]"})
        for suite, variant, on in targets
        for name in pick.sample(["", "no", "010", " a*", " ab"], 2)
        for speed, ratio in [pick.choice([(Speed.SLOWER, pick.uniform(1.02, 3)), (Speed.SAME, 1)])]
    ]
    printed = entries_as_yaml(Run(suites=("s", "t"), variants=("a", "b")), timed)
    assert all(line.isprintable() for line in printed.split("\n"))
    matrix = parse_matrix(HEAD + printed)
    for each in timed:
        found = bounds(matrix, each.test, each.name, each.key.target)
        assert len(found) == (each.verdict is Speed.SLOWER), each
        assert all(each.ratio < 1 + bound.up_to < each.ratio * 1.04 for bound in found)
