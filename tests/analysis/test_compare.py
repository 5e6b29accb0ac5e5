from dataclasses import replace
from datetime import date

import pytest

from gpumatrix.analysis.compare import classify, same_failure
from gpumatrix.analysis.compare_scope import (
    name_tests,
    removed_tests,
    rule_changes,
    threshold_changes,
)
from gpumatrix.matrix import Expect, Gate, Rule, When
from gpumatrix.model import BAD_OUTCOMES, Attempt, Outcome, Result


def result(outcome, *messages, **fields):
    outcome = Outcome(outcome)
    raw = outcome if outcome in BAD_OUTCOMES else Outcome.FAILED
    attempts = tuple(Attempt(raw, message=message) for message in messages)
    fields.setdefault("fails_run", outcome in BAD_OUTCOMES)
    message = messages[-1] if messages else ""
    return Result("t.py::t", "s", "cpu", outcome, message=message, attempts=attempts, **fields)


PASSED, FAILED = result("passed"), result("failed", "ValueError: no")
STALE = result("xpassed", fails_run=True, rule="r")
EXCUSED = result("xfailed", "ValueError: no", rule="r")


@pytest.mark.parametrize(
    ("head", "base", "kind"),
    [
        (PASSED, PASSED, None),
        (PASSED, None, None),
        (PASSED, FAILED, "fixed"),
        (PASSED, EXCUSED, "fixed"),
        (result("skipped"), FAILED, None),
        (EXCUSED, FAILED, None),
        (FAILED, PASSED, "new_failure"),
        (FAILED, None, "new_failure"),
        (FAILED, result("skipped"), "new_failure"),
        (FAILED, result("not_run"), "new_failure"),
        (FAILED, EXCUSED, "new_failure"),
        (FAILED, result("failed", "KeyError: no"), "new_failure"),
        (result("crashed", "ValueError: no"), FAILED, "new_failure"),
        (FAILED, FAILED, "broken_on_base"),
        (FAILED, result("flaky", "ValueError: no"), "flaky"),
        (FAILED, result("flaky", "KeyError: no"), "new_failure"),
        (result("flaky", "ValueError: no"), None, "new_failure"),
        (result("flaky", "ValueError: no"), result("skipped"), "new_failure"),
        (result("flaky", "ValueError: no"), FAILED, "flaky"),
        (result("flaky", "ValueError: no", rule="r"), None, "flaky"),
        (STALE, STALE, "broken_on_base"),
        (STALE, EXCUSED, "new_failure"),
        (STALE, PASSED, "new_failure"),
    ],
)
def test_classification(head, base, kind):
    finding = classify(head, base)
    assert (finding and finding.kind) == kind


@pytest.mark.parametrize(
    ("head", "base", "same"),
    [
        (["<A at 0x7f00aa00bb00>"], ["<A at 0x7f11cc00dd00>"], True),
        (["no /home/me/p/a.py:12"] * 2, ["no /tmp/base-1/a.py:14"] * 2, True),
        (["bad on cuda:0"] * 2, ["bad on cuda:1"] * 2, True),
        (["error 0.471"] * 2, ["error 0.468"] * 2, True),
        (["error 0.47"] * 2, ["error 12.5"] * 2, False),
        (["assert 3 == 4"] * 2, ["assert 5 == 4"] * 2, False),
        (["assert 3 == 4", "assert 9 == 4"], ["assert 5 == 4"] * 2, True),
        (["assert 3 == 4", "assert 9 == 4"], ["assert 5 == 6"] * 2, False),
        (["OSError: no tmpab", "OSError: no tmpaq"], ["OSError: no tmpzz"], True),
        (["OSError: no tmpab", "OSError: no tmpaq"], ["OSError: full"], False),
        (["OSError: a", "KeyError: b"], ["ValueError: c"], False),
        (["no float16"], ["no float32"], False),
        (["x\nseed 1"] * 2, ["x\nseed 2"] * 2, True),
        (["no /data/one.bin"] * 2, ["no /data/two.bin"] * 2, False),
    ],
)
def test_what_counts_as_the_same_failure(head, base, same):
    head, base = result("failed", *head), result("failed", *base)
    assert same_failure(head, base) is same_failure(base, head) is same


RULE = Rule(
    "r",
    ("a.py::test_*",),
    Expect.FAIL,
    "why",
    excepted=("a.py::test_x",),
    params={"k": ("640",)},
    when=When({"hardware": ("L4", "H100")}),
    error="boom",
    expires=date(2030, 1, 1),
)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"tests": ("a.py::*",)}, "now also a.py::*"),
        ({"excepted": ()}, "no longer excepts a.py::test_x"),
        ({"params": {}}, "any k"),
        ({"when": When({"hardware": ("L4", "B200")})}, "hardware B200 (was L4, H100)"),
        ({"expect": Expect.FLAKY}, "expects 'flaky' instead of 'fail'"),
        ({"error": None}, "accepts any error"),
        ({"strict": False}, "is no longer strict"),
        ({"expires": None}, "never expires"),
    ],
)
def test_widening_a_rule_is_told_and_narrowing_is_not(change, said):
    wider = replace(RULE, **change)
    assert rule_changes([RULE], [wider]) == [f"widens rule 'r': {said}"]
    if not change.keys() & {"expect", "when"}:
        assert rule_changes([wider], [RULE]) == []


def test_added_rules_and_laxer_thresholds_are_told():
    assert rule_changes([], [RULE]) == ["adds rule 'r', which expects 'fail' of a.py::test_*: why"]
    assert rule_changes([RULE], [replace(RULE, reason="other")]) == rule_changes([RULE], []) == []
    assert threshold_changes(Gate(), Gate(0.1)) == ["raises the speed threshold from 3.0% to 10.0%"]
    assert threshold_changes(Gate(0.1), Gate()) == []


def test_a_file_that_either_side_cannot_collect_has_lost_no_tests():
    base = ["a.py::t[1]", "a.py::t[2]", "a.py::u", "b.py::t", "c.py", "d/e.py::t", "f.py::t"]
    removed = removed_tests(base, ["a.py::u", "b.py", "c.py::t", "d"])
    assert name_tests(removed) == ["a.py::t (2 cases)", "f.py::t"]
