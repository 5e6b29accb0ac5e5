import itertools
import random

import pytest

from gpumatrix.analysis.rules import Judge
from gpumatrix.model import BAD_OUTCOMES, Outcome
from tests.matrix.samples import TODAY, facts, with_rules

TEST = "t/a.py::test_x[640]"


def judge(*rules):
    return Judge(with_rules(*rules).rules, TODAY)


def judged(rule, outcome, message="", test=TEST, params=None, on=None):
    return judge(rule).judge(test, params or {}, on or facts("H100"), Outcome(outcome), message)


COVERED = {
    "fail": {"failed", "error"},
    "crash": {"crashed"},
    "timeout": {"timeout"},
    "fault": {"faulted"},
    "flaky": {"failed", "error"},
}


@pytest.mark.parametrize("expect", COVERED)
def test_a_rule_excuses_its_own_way_of_going_wrong_only(expect):
    one = judge(f"tests: '*', expect: {expect}")
    for outcome in BAD_OUTCOMES:
        arguments = TEST, {}, facts("H100"), outcome, "boom"
        covered = outcome in COVERED[expect]
        expected = ("xfailed", "r0", False) if covered else (outcome, None, True)
        assert one.judge(*arguments)[:3] == expected
        assert one.wants_retry(*arguments) == (not covered or expect == "flaky")


@pytest.mark.parametrize(
    ("rule", "outcome", "expected"),
    [
        ("expect: fail", "passed", ("xpassed", "r0", True)),
        ("expect: crash", "flaky", ("xpassed", "r0", True)),
        ("expect: fail, strict: false", "passed", ("xpassed", "r0", False)),
        ("expect: flaky", "passed", ("passed", None, False)),
        ("expect: flaky", "flaky", ("flaky", "r0", False)),
        ("expect: fail", "skipped", ("skipped", None, False)),
        ("expect: fail", "xfailed", ("xfailed", None, False)),
        ("expect: fail", "xpassed", ("xpassed", None, False)),
        ("expect: fail", "not_run", ("not_run", None, False)),
        ("expect: skip", "skipped", ("skipped", "r0", False)),
        ("expect: skip", "failed", ("failed", None, True)),
        ("expect: fail, expires: 2030-05-31", "passed", ("passed", None, False)),
        ("expect: fail, expires: 2030-06-01", "failed", ("xfailed", "r0", False)),
    ],
)
def test_outcomes(rule, outcome, expected):
    assert judged(f"tests: '*', {rule}", outcome)[:3] == expected


def test_the_message_says_why_a_rule_did_not_help():
    other = judged("tests: '*', expect: fail, error: 'gr.d'", "failed", "OOM")
    assert other == ("failed", None, True, "OOM\nrule 'r0' expects another error: gr.d")
    assert judged("tests: '*', expect: fail, error: 'gr.d'", "failed", "a\nthe grid").rule == "r0"
    expired = judged("tests: '*', expect: skip, expires: 2030-05-31", "failed", "OOM")
    assert expired.message == "OOM\nrule 'r0' expired on 2030-05-31"


def test_pytests_own_strict_xpass_is_excused_only_by_name():
    assert judged("tests: '*', expect: fail", "failed", "[XPASS(strict)] old").fails_run
    assert not judged(
        "tests: '*', expect: fail, error: XPASS", "failed", "[XPASS(strict)]"
    ).fails_run


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("family: [hopper, ada]", {"L4", "H100"}),
        ("vendor: nvidia, capability: '>=9'", {"H100", "B200"}),
        ("capability: '>=9'", {"H100", "B200"}),
        ("arch: gfx942", {"MI300"}),
        ("hardware: cpu, torch: ['<2', '2.9']", {"cpu"}),
        ("torch: '<2.7'", set()),
        ("triton: '!=1'", set()),
    ],
)
def test_when(when, expected):
    one = judge(f"tests: '*', expect: skip, when: {{{when}}}")
    names = ("L4", "H100", "B200", "MI300", "cpu")
    assert {n for n in names if one.skip_rule(TEST, {}, facts(n, torch="2.9.1"))} == expected


@pytest.mark.parametrize(
    ("wanted", "value", "expected"),
    [
        ("[512, 640]", "640", True),
        ("64", "640", False),
        ("1e-3", "0.001", True),
        ("18446744073709551615", "18446744073709551614", False),
        ("false", "False", True),
        ("null", "None", True),
        ("'no'", "no", True),
        ("'*float8*'", "torch.float8_e4m3fn", True),
        ("'(16, 32)'", "(16, 32)", True),
    ],
)
def test_params(wanted, value, expected):
    one = judge(f"tests: '*', expect: skip, params: {{p: {wanted}}}")
    assert bool(one.skip_rule(TEST, {"p": value}, facts("L4"))) is expected
    assert one.skip_rule(TEST, {"q": value}, facts("L4")) is None


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("tests: 't/a.py', expect: fail", "xfailed"),
        ("tests: 't/a.py::*', expect: fail", "xfailed"),
        ("tests: 't/*', except: 't/b.py::x', expect: fail", "xfailed"),
        ("tests: 't/a.py::*', expect: crash", "xfailed"),
        ("tests: 't/a.py::*', expect: skip", "skipped"),
        ("tests: 't/a.py::*', expect: timeout", "error"),
        ("tests: 't/a.py::test_x*', expect: fail", "error"),
        ("tests: 't/a.py::*', except: '*::test_y', expect: fail", "error"),
        ("tests: 't/*', except: 't/a.py::test_y', expect: fail", "error"),
        ("tests: 't/*', params: {K: 1}, expect: fail", "error"),
    ],
)
def test_a_file_that_cannot_be_collected(rule, expected):
    assert judged(rule, "error", "crashed: SIGSEGV", test="t/a.py").outcome == expected


def test_a_rule_for_a_files_error_does_not_judge_its_tests():
    assert judged("tests: 't/a.py', expect: fail", "passed")[:3] == ("passed", None, False)


def test_the_order_of_rules_changes_no_outcome():
    extras = ("", ", strict: false", ", error: boom")
    pool = list(with_rules(*(f"tests: '*', expect: {e}{x}" for e in COVERED for x in extras)).rules)
    randomness = random.Random(0)
    for _ in range(100):
        rules = randomness.sample(pool, 3)
        for outcome, message in itertools.product(Outcome, ("boom", "other")):
            arguments = TEST, {}, facts("L4"), outcome, message
            one, other = Judge(rules, TODAY), Judge(rules[::-1], TODAY)
            assert one.judge(*arguments)[::2] == other.judge(*arguments)[::2]
            assert one.wants_retry(*arguments) == other.wants_retry(*arguments)
