"""Reads JUnit XML as ctest, GoogleTest and scripts write it."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

from gpumatrix.model import BAD_OUTCOMES, Outcome
from gpumatrix.plugin.output import LOG_LIMIT, MESSAGE_LIMIT
from gpumatrix.text import clean, count, printable, size

LARGEST_REPORT = 64 << 20  # all its files together
# File systems round times down, some to whole seconds.
_CLOCK_SLACK = 2.0
_LAST_LINES = 10
# What XML forbids and tools write all the same: control characters, raw or by their number.
_FORBIDDEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
    r"|&#(?:x0*([0-8bcef]|1[0-9a-f])|0*([0-8]|1[124-9]|2\d|3[01]));",
    re.IGNORECASE,
)
# GoogleTest gives a failure's place a line of its own, and prints how long each test took.
_PLACE = re.compile(r"\A(\S+:\d+)\n")
_TIMING = re.compile(r" \(\d+ ms(?: total)?\)")
# GoogleTest 1.12 prints this, perhaps in colour, and leaves the failure out of its report.
_FAILED_FIXTURE = re.compile(
    r"\[  FAILED  \] (?:\S*\[m)?(\S+): SetUpTestSuite or TearDownTestSuite"
)
_FIXTURE_MESSAGE = "SetUpTestSuite or TearDownTestSuite failed"
_STATUSES = {
    **dict.fromkeys(["", "run", "pass", "passed", "success", "ok"], Outcome.PASSED),
    **dict.fromkeys(["disabled", "skip", "skipped", "ignored"], Outcome.SKIPPED),
    **dict.fromkeys(["fail", "failed", "failure"], Outcome.FAILED),
}
# The codes that later versions of ctest give as a failure's message.
_CTEST_ENDS = {
    "Timeout": Outcome.TIMEOUT,
    **dict.fromkeys(["SEGFAULT", "ILLEGAL", "NUMERICAL", "Subprocess aborted"], Outcome.CRASHED),
}
_MILDEST_FIRST = (Outcome.SKIPPED, Outcome.PASSED, Outcome.FLAKY)


class ReportError(Exception):
    """The report cannot be believed. Its text says why."""


class Case(NamedTuple):
    """One test of a report."""

    outcome: Outcome
    duration: float = 0.0
    message: str = ""
    log: str = ""
    properties: Mapping[str, str] = {}
    evidence: str = ""  # tells one failure from another, where the message is not enough


def read(path: Path, written_after: float, suite: str) -> dict[str, Case]:
    """The tests in a file, or in a folder's XML files, by ``CLASSNAME::NAME``.

    ``suite`` stands in where there is no class. Tests of one name have the worst of their outcomes.
    """
    cases: dict[str, Case] = {}
    for file in _files(path, written_after):
        try:
            for name, case in _cases_in(file.read_bytes(), suite):
                cases[name] = _both(cases[name], case) if name in cases else case
        except (ReportError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ReportError(f"{_shown(file, path)} cannot be read: {cause}") from None
    if not cases:
        raise ReportError("$GPUMATRIX_JUNIT holds no test")
    return cases


def failed_fixtures(printed: str) -> set[str]:
    """The GoogleTest suites whose set-up or tear-down has failed, by a program's output."""
    return set(_FAILED_FIXTURE.findall(printed))


def with_fixtures(cases: dict[str, Case], failed: Collection[str], log: str) -> dict[str, Case]:
    """With an error for each of the report's classes that is among the ``failed_fixtures``."""
    classes = sorted({name.partition("::")[0] for name in cases}.intersection(failed))
    error = Case(Outcome.ERROR, message=_FIXTURE_MESSAGE, log=log)
    return {_id(name, None): error for name in classes} | cases


def _files(path: Path, written_after: float) -> list[Path]:
    files = sorted(path.rglob("*.xml")) if path.is_dir() else [path] * path.exists()
    if not files:
        raise ReportError("no report was written to $GPUMATRIX_JUNIT")
    for file in files:
        if not file.is_file():
            raise ReportError(f"{_shown(file, path)} is not a regular file")
        if file.stat().st_mtime < written_after - _CLOCK_SLACK:
            raise ReportError(f"{_shown(file, path)} is older than this run of the command")
    if (total := sum(file.stat().st_size for file in files)) > LARGEST_REPORT:
        limit = size(LARGEST_REPORT)
        raise ReportError(f"$GPUMATRIX_JUNIT holds {size(total)}, and the limit is {limit}")
    return files


def _shown(file: Path, path: Path) -> str:
    return str("$GPUMATRIX_JUNIT" / file.relative_to(path))


def _cases_in(data: bytes, suite: str) -> Iterator[tuple[str, Case]]:
    text = _FORBIDDEN.sub(_escaped, data.decode("utf-8-sig", "backslashreplace")).lstrip()
    if not text:
        raise ReportError("it is empty")
    if "<!ENTITY" in text.partition("<testsuite")[0]:
        raise ReportError("it defines XML entities")
    try:
        root = fromstring(text)
    except ParseError as error:
        raise ReportError(f"it is not whole XML in UTF-8 ({error})") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag not in ("testsuites", "testsuite"):
        raise ReportError(f"it holds <{root.tag[:40]}>, and not <testsuites> or <testsuite>")
    found = list(_walk(root, suite))
    if not any(case.outcome in BAD_OUTCOMES for _, case in found):
        for group in (root, *root.iter("testsuite")):
            if number := int(_number(group.get("failures")) + _number(group.get("errors"))):
                raise ReportError(f"it counts {count(number, 'failure')}, and names none")
    yield from found


def _escaped(found: re.Match[str]) -> str:
    code = int(found[1], 16) if found[1] else int(found[2]) if found[2] else ord(found[0])
    return printable(chr(code))


def _walk(root: Element, suite: str) -> Iterator[tuple[str, Case]]:
    groups = [(root, suite)]
    while groups:
        group, outer = groups.pop()
        name = (group.get("name") if group.tag == "testsuite" else None) or outer
        if _children(group, "failure", "error"):  # of the group itself, such as its set-up
            yield _id(name, None), _case(group)
        for element in group.findall("testcase"):
            yield _id(element.get("classname") or name, element.get("name")), _case(element)
        inner = [child for child in group if child.tag not in ("testcase", "failure", "error")]
        groups += [(child, name) for child in reversed(inner)]


def _id(classname: str, name: str | None) -> str:
    return printable(f"{classname}::{name or '(outside its tests)'}")


def _children(element: Element, *tags: str) -> list[Element]:
    return [child for child in element if child.tag in tags]


def _case(element: Element) -> Case:
    problems = _children(element, "failure", "error", "flakyFailure", "flakyError")
    streams = {s.tag: _text(s) for s in _children(element, "system-out", "system-err") if _text(s)}
    outcome = _outcome(element, problems)
    message, printed = _words(problems or element.findall("skipped")), ""
    # gtest_discover_tests has ctest take any "[  SKIPPED ]" for a skip, whatever the exit status.
    if outcome is Outcome.SKIPPED and any(map(failed_fixtures, streams.values())):
        outcome, message = Outcome.ERROR, _FIXTURE_MESSAGE
    wrong = outcome in BAD_OUTCOMES or outcome is Outcome.FLAKY
    if wrong and element.get("status") == "fail":  # ctest knows no more than what was printed
        printed = "\n".join(streams.values())
        last = printed.splitlines()[-_LAST_LINES:]
        message = ": ".join(filter(None, [message or "Failed", "\n".join(last)]))
    if outcome is not Outcome.PASSED and not message:
        message = f"reported as {element.get('result') or element.get('status') or outcome}"
    sections = [*map(_text, problems), *(f"--- {tag} ---\n{text}" for tag, text in streams.items())]
    return Case(
        outcome,
        _number(element.get("time")),
        clean(message, MESSAGE_LIMIT),
        clean("\n".join(sections).strip(), LOG_LIMIT) if wrong else "",
        {
            printable(one.get("name", "")): clean(one.get("value", ""), MESSAGE_LIMIT)
            for one in element.findall("properties/property")
        },
        _TIMING.sub("", f"{_words(problems)}\n{printed}") if printed else "",
    )


def _outcome(element: Element, problems: list[Element]) -> Outcome:
    status, skipped = element.get("status", "").lower(), element.find("skipped")
    if (failure := element.find("failure")) is not None:
        ends = _CTEST_ENDS if status == "fail" else {}
        return ends.get(failure.get("message", ""), Outcome.FAILED)
    if element.find("error") is not None:
        return Outcome.ERROR
    if status == "notrun" and skipped is not None:
        # ctest writes a missing program and a failed fixture as it writes a test's own skip.
        return Outcome.SKIPPED if skipped.get("message", "").startswith("SKIP_") else Outcome.ERROR
    if element.get("result") in ("suppressed", "skipped"):  # GoogleTest
        return Outcome.SKIPPED
    if status == "notrun" and "DISABLED_" in f"{element.get('classname')}{element.get('name')}":
        return Outcome.SKIPPED
    outcome = _STATUSES.get(status, Outcome.ERROR)
    if outcome is Outcome.PASSED and skipped is not None:
        return Outcome.SKIPPED
    return Outcome.FLAKY if outcome is Outcome.PASSED and problems else outcome


def _text(element: Element) -> str:
    return "".join(element.itertext()).strip()


def _words(elements: Iterable[Element]) -> str:
    messages = ((one.get("message") or _text(one)).strip() for one in elements)
    return "\n".join(_PLACE.sub(r"\1: ", message) for message in messages).strip()


def _number(text: str | None) -> float:
    try:
        number = float(text or 0)
    except ValueError:
        return 0.0
    return max(number, 0.0) if math.isfinite(number) else 0.0


def _both(one: Case, other: Case) -> Case:
    def badness(case: Case) -> int:
        return [*_MILDEST_FIRST, case.outcome].index(case.outcome)

    worst = max(one, other, key=badness)
    if badness(one) == badness(other) and other.message not in one.message:
        worst = worst._replace(
            message=clean(f"{one.message}\n{other.message}", MESSAGE_LIMIT),
            log=clean(f"{one.log}\n{other.log}".strip(), LOG_LIMIT),
            evidence=one.evidence + other.evidence,
        )
    return worst._replace(duration=one.duration + other.duration)
