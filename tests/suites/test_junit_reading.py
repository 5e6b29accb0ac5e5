"""What a command's report and exit status amount to."""

import os
import random
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpumatrix.model import BAD_OUTCOMES, Target
from gpumatrix.model.failure import FailureSignature
from gpumatrix.model.secrets import Secrets
from gpumatrix.node.process.commands import Completed
from gpumatrix.node.worker import junit
from gpumatrix.node.worker.command import judge

# As GoogleTest 1.12.1 wrote it, with a byte that is not UTF-8.
GOOGLETEST = Path(__file__).with_name("googletest-1.12.xml")
PASS = '<testsuite><testcase classname="c" name="a"/></testsuite>'
FAIL = '<testsuite><testcase classname="c" name="a"><failure/></testcase></testsuite>'
LAUNCH = SimpleNamespace(target=Target("native", "default", "cpu"), timeout=5, secrets=Secrets())


@pytest.fixture
def report(tmp_path):
    return tmp_path / "junit.xml"


def read(report, text):
    report.write_bytes(text if isinstance(text, bytes) else text.encode())
    return junit.read(report, 0, "native")


def outcomes(cases):
    return {name: case.outcome for name, case in cases.items()}


def ended(report, code, text=None):
    if text is not None:
        report.write_text(text)
    return judge(Completed(code, "make: no rule"), report, time.time(), LAUNCH)


def test_googletest():
    cases = junit.read(GOOGLETEST, 0, "native")
    assert outcomes(cases) == {
        "Gemm::Pack": "passed",
        "Gemm::Unpack": "failed",
        "Gemm::DISABLED_Old": "skipped",
        "Gemm::NeedsFp8": "skipped",
        "Gemm::FailsThenSkips": "failed",
        "Device::Copy": "skipped",
        "Sizes/Tiles::Fit/0": "passed",
        "Sizes/Tiles::Fit/1": "failed",
    }
    assert "Which is: 2" in cases["Gemm::Unpack"].message
    assert "second [31m \\xff" in cases["Gemm::Unpack"].message
    assert cases["Gemm::Pack"].properties == {"tile": "128"}


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ('status="fail">', "failed"),
        ('status="fail"><failure message="Timeout"/>', "timeout"),
        ('status="fail"><failure message="SEGFAULT"/>', "crashed"),
        ('status="notrun">', "error"),
        ('status="notrun"><skipped message="Required Files Missing"/>', "error"),
        ('status="unheard of">', "error"),
        ('status="disabled">', "skipped"),
        ("><error/><skipped/>", "error"),
        ("><skipped/>", "skipped"),
        ('><flakyFailure message="once"/>', "flaky"),
        ('time="NaN">', "passed"),
    ],
)
def test_one_case(report, case, outcome):
    cases = read(report, f'<testsuite name="s"><testcase name="t" {case}</testcase></testsuite>')
    assert outcomes(cases) == {"s::t": outcome}
    assert cases["s::t"].duration == 0


def test_a_failure_is_the_same_on_another_line_and_at_another_speed(report):
    def signature(line, milliseconds, value):
        printed = f"gemm.cc:{line}: Failure\nWhich is: {value}\n{'...' + chr(10) * 20}"
        printed += f"[  FAILED  ] Gemm.Pack ({milliseconds} ms)"
        case = f'<testcase name="t" status="fail"><system-out>{printed}</system-out></testcase>'
        (case,) = read(report, f"<testsuite>{case}</testsuite>").values()
        return FailureSignature.from_message(case.outcome, case.evidence)

    assert signature(8, 1, "NaN") == signature(90, 250, "NaN") != signature(8, 1, "zero")


def test_nested_suites_and_a_failure_outside_any_test(report):
    cases = read(
        report,
        """<testsuites xmlns="urn:x"><testcase name="top"/><testsuite name="outer">
        <testsuite name="inner"><testcase name="t"/><error message="set-up"/></testsuite>
        </testsuite></testsuites>""",
    )
    assert outcomes(cases) == {
        "native::top": "passed",
        "inner::t": "passed",
        "inner::(outside its tests)": "error",
    }


@pytest.mark.parametrize("seed", range(10))
def test_a_failure_is_never_hidden_by_its_namesakes(report, seed):
    chance = random.Random(seed)
    bodies = ["<failure/>", *chance.choices(["", "<skipped/>", "<error/>"], k=4)]
    chance.shuffle(bodies)
    report.mkdir()
    for number, body in enumerate(bodies):
        case = f'<testcase classname="c" name="a" time="1">{body}</testcase>'
        (report / f"{number}.xml").write_text(f"<testsuite>{case}</testsuite>")
    (case,) = junit.read(report, 0, "native").values()
    assert (case.outcome in BAD_OUTCOMES, case.duration) == (True, 5)


def test_a_file_as_scripts_write_it(report):
    text = '\ufeff\r\n<?xml version="1.0"?>\r\n<testsuite\r\n><testcase classname="c" name="é\x01">'
    text += '<failure message="a&#27;b&#x0;c\0&#10;d"/></testcase></testsuite>\r\n'
    assert read(report, text)["c::é\\x01"].message == "a\\x1bb\\x00c\\x00\nd"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no report was written"),
        ("", "it is empty"),
        ("<testsuite/>", "holds no test"),
        (PASS[:-5], "not whole XML"),
        (PASS + PASS, "not whole XML"),
        ("<html/>", "it holds <html>"),
        (PASS.replace("<testsuite", '<testsuite failures="2"'), "counts 2 failures"),
        (f'<!DOCTYPE x [<!ENTITY a "b">]>{PASS}', "entities"),
    ],
)
def test_a_report_that_proves_nothing_is_an_error(report, text, cause):
    cases, problem, _ = ended(report, 0, text)
    assert (cases, problem.outcome) == ({}, "error")
    assert cause in problem.message
    assert problem.message.endswith("make: no rule")


def test_a_stale_report_an_oversized_one_and_a_pipe_are_errors(report):
    report.write_text(PASS)
    os.utime(report, (0, time.time() - 60))
    assert "older than this run" in ended(report, 0).problem.message
    os.truncate(report, junit.LARGEST_REPORT + 1)
    assert "the limit is 64 MiB" in ended(report, 0).problem.message
    report.unlink()
    os.mkfifo(report)
    assert "not a regular file" in ended(report, 0).problem.message


@pytest.mark.parametrize(
    ("code", "text", "problem"),
    [
        (0, PASS, None),
        (0, FAIL, None),
        (8, FAIL, None),
        (1, PASS, "error"),
        (127, FAIL, "error"),
        (139, FAIL, "crashed"),
        (-9, PASS, "crashed"),
        (None, PASS, "timeout"),
    ],
)
def test_an_end_that_no_failure_explains(report, code, text, problem):
    run = ended(report, code, text)
    assert (run.problem and run.problem.outcome) == problem
    assert list(run.cases) == ["c::a"]


def test_a_retry_does_not_pass_in_a_run_that_crashed_or_lacks_the_test(report):
    assert ended(report, 139, PASS).take("c::a", problem_is_told=False).outcome == "crashed"
    assert ended(report, 0, PASS).take("c::b", problem_is_told=False).outcome == "error"


@pytest.mark.parametrize("prefix", ["[  FAILED  ] ", "\x1b[0;31m[  FAILED  ] \x1b[m"])
def test_a_failed_set_up_of_googletest_is_not_hidden_by_another_failure(report, prefix):
    printed = f"{prefix}Device: SetUpTestSuite or TearDownTestSuite\n"
    fixtures = {*junit.failed_fixtures(printed), "OfAnotherReport"}
    ran = judge(Completed(1, printed), GOOGLETEST, 0, LAUNCH, fixtures)
    errors = [name for name, case in ran.cases.items() if case.outcome == "error"]
    assert errors == ["Device::(outside its tests)"]
    skipped = '<skipped message="SKIP_REGULAR_EXPRESSION_MATCHED"/>'
    case = (
        f'<testcase name="a" status="notrun">{skipped}<system-out>{printed}</system-out></testcase>'
    )
    assert outcomes(read(report, f"<testsuite>{case}</testsuite>")) == {"native::a": "error"}
