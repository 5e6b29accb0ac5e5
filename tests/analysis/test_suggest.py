import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from gpumatrix.analysis.rules import Judge
from gpumatrix.analysis.suggest import suggest
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.model import Facts, Outcome, Result
from tests.matrix.samples import TODAY


def results(fails, message="ValueError: K=640 is not supported", hardware=("L4", "B200")):
    cases = [
        (f"t/a.py::{name}[{k}-{fast}]", {"K": str(k), "fast": str(fast)})
        for name, k, fast in itertools.product(("test_x", "test_y"), (512, 640, 768), (True, False))
    ]
    return [
        Result(test, "s", on, Outcome.FAILED, message=message, params=params)
        if fails(test, params, on)
        else Result(test, "s", on, Outcome.PASSED, params=params)
        for test, params in cases
        for on in hardware
    ]


def suggested(everything, taken=()):
    """Also checks that the rules turn exactly these failures into expected ones."""
    failures = [one for one in everything if one.outcome is not Outcome.PASSED]
    text = suggest(failures, [one for one in everything if one not in failures], taken)
    judge = Judge(parse_matrix(f"version: 1\nhardware: [L40S]\nrules:\n{text}").rules, TODAY)
    for one in everything:
        judged = judge.judge(one.test, one.params, Facts(one.hardware), one.outcome, one.message)
        assert judged.outcome == ("xfailed" if one in failures else "passed"), text
    return text


def test_a_parameter_value_on_one_hardware():
    everything = results(lambda test, params, on: on == "B200" and params["K"] == "640")
    assert suggested(everything, taken={"b200-x-fail"}) == (
        "  - id: b200-x-fail-2\n"
        "    tests:\n"
        "      - 't/a.py::test_x[*]'\n"
        "      - 't/a.py::test_y[*]'\n"
        "    params: {K: 640}\n"
        "    when: {hardware: 'B200'}\n"
        "    expect: fail\n"
        "    error: 'ValueError: \\S+ is not supported'\n"
        "    reason: Not explained yet.\n"
    )


def test_any_set_of_failures_is_covered_exactly():
    randomness = random.Random(0)
    for share in (0.1, 0.5, 0.9) * 15:
        everything = results(lambda *_, share=share: randomness.random() < share)
        if any(one.outcome is Outcome.FAILED for one in everything):
            assert suggested(everything)


@pytest.mark.parametrize(
    "value",
    ["no", "010", "it's", 'a"b', "a: b #c", "a, b", "\\n", "é\u2028", "", " ", "null", "1.0"],
)
def test_awkward_values_stay_text(value):
    everything = [
        Result(f"a.py::t[{p}-{n}]", "s", "L4", outcome, message=f"E(x) {p} [", params={"p": p})
        for p, outcome in ((value, Outcome.FAILED), ("1", Outcome.PASSED))
        for n in range(3)
    ]
    assert suggested(everything)


def test_other_kinds_of_failure_and_own_hardware():
    crash = Result("a.py::t", "s", "L40S", Outcome.CRASHED, message="crashed: SIGSEGV")
    assert "expect: crash" in suggested([crash])
    assert "needs L40S under 'hardware'" in suggested([crash])
    broken = Result("a.py", "s", "L4", Outcome.ERROR, message="ImportError: no x")
    assert "tests: 'a.py'\n" in suggested([broken])


def test_a_whole_file_is_one_pattern():
    everything = [Result(f"a.py::t{n}", "s", "L4", Outcome.TIMEOUT) for n in range(9)]
    assert "tests: 'a.py::*'\n" in suggested(everything)


def test_failures_without_a_pattern_are_one_list_and_not_many_rules():
    everything = [
        Result(f"a.py::t{f}[{k}]", "s", "L4", outcome, params={"K": str(k)})
        for f in range(9)
        for k in range(10)
        for outcome in [Outcome.FAILED if k in (f, f + 1) else Outcome.PASSED]
    ]
    assert suggested(everything).count("- id:") == 1


def test_a_test_that_passes_in_another_suite_gets_a_rule_for_its_own():
    failures = [Result(f"a.py::{t}", "fast", "L4", Outcome.FAILED) for t in ("both", "one")]
    passing = [Result("a.py::both", "precise", "L4", Outcome.PASSED)]
    assert "when: {hardware: 'L4', suite: 'fast'}" in suggest(failures, passing, ())


def test_variants_that_fail_alike_share_a_rule():
    a, b, c = (Result("a.py::t", "s", "L4", Outcome.FAILED, variant=name) for name in "abc")
    text = suggest([a, b], [replace(c, outcome=Outcome.PASSED)], ())
    assert text.count("- id:") == 1 and "variant: ['a', 'b']" in text


def test_the_error_of_a_numpy_comparison_is_telling():
    with pytest.raises(AssertionError) as raised:
        np.testing.assert_allclose([1.0], [2.0])
    text = suggested(results(lambda *_: True, raised.exconly()))
    assert r"error: 'AssertionError:\s+Not equal to tolerance'" in text


def test_no_rule_is_better_than_one_that_covers_too_much():
    failure = Result("a.py::t[*]", "s", "L4", Outcome.FAILED)
    assert suggest([failure], [Result("a.py::t[+]", "s", "L4", Outcome.PASSED)], ()) == ""
