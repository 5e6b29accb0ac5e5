"""From the several reports that pytest makes of a test to one outcome. The worst report wins."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

import pytest

from gpumatrix.model import Outcome
from gpumatrix.model.results import Phase
from gpumatrix.plugin.output import LOG_LIMIT, MESSAGE_LIMIT, last_error
from gpumatrix.text import clean, clip

Report = pytest.TestReport | pytest.CollectReport

_PHASES = {phase.value: phase for phase in Phase}
_RANK = {
    outcome: rank
    for rank, outcome in enumerate(
        (
            Outcome.PASSED,
            Outcome.SKIPPED,
            Outcome.XPASSED,
            Outcome.XFAILED,
            Outcome.FLAKY,
            Outcome.ERROR,
            Outcome.FAILED,
        )
    )
}
_SECTION_LIMIT = LOG_LIMIT // 4


class Tally:
    """The reports of one test."""

    def __init__(self) -> None:
        self.outcome = Outcome.PASSED
        self.message = ""
        self.phase = Phase.CALL
        self.failed: list[Report] = []  # the one that decides comes first
        self.reported = False
        self._rerun = False
        self._traces = ""
        self._sections: dict[str, str] = {}

    def add(self, report: Report) -> None:
        self.reported = True
        # The terminal reporter keeps each report until the process ends.
        report.sections[:] = [(name, clip(text, _SECTION_LIMIT)) for name, text in report.sections]
        self._sections.update(report.sections)
        if report.passed:
            report.sections.clear()
        outcome = _outcome(report)
        self._rerun |= outcome is Outcome.FLAKY
        if report.failed or outcome is Outcome.FLAKY:
            self._traces = clip(f"{self._traces}{report.longreprtext}\n", LOG_LIMIT // 2)
        decides = _RANK[outcome] > _RANK[self.outcome]
        if report.failed:
            self.failed.insert(0 if decides else len(self.failed), report)
        if decides:
            self.outcome, self.phase = outcome, _PHASES.get(report.when or "", Phase.CALL)
            self.message = clean(message_of(report), MESSAGE_LIMIT)

    def close(self, counted: int) -> None:
        """``counted`` is the number of failures that pytest's session has kept of these reports.

        pytest-rerunfailures takes back the failed subtests of an attempt that it has run again.
        """
        if self._rerun and not counted and self.outcome is Outcome.FAILED:
            self.outcome, self.failed = Outcome.FLAKY, []

    @property
    def log(self) -> str:
        sections = (f"--- {name} ---\n{text}" for name, text in self._sections.items())
        return clean("\n".join([self._traces, *sections]).strip(), LOG_LIMIT)


def _outcome(report: Report) -> Outcome:
    if report.failed:
        return Outcome.FAILED if report.when == "call" else Outcome.ERROR
    if str(report.outcome) == "rerun":  # pytest-rerunfailures
        return Outcome.FLAKY
    if hasattr(report, "wasxfail"):  # empty under unittest's expectedFailure
        return Outcome.XFAILED if report.skipped else Outcome.XPASSED
    # A skipped subtest leaves the others to speak for the test.
    skipped = report.skipped and not hasattr(report, "context")
    return Outcome.SKIPPED if skipped else Outcome.PASSED


def message_of(report: Report) -> str:
    """A failure's "Type: message", or the reason for a skip or an expected failure."""
    if not report.failed and hasattr(report, "wasxfail"):
        return str(report.wasxfail).removeprefix("reason: ")
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    if examples := getattr(report.longrepr, "reprlocation_lines", None):
        return "\n".join(_of_doctest(place.message, lines) for place, lines in examples)
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is None:
        return last_error(report.longreprtext)
    message = str(crash.message)
    return f"AssertionError: {message}" if message.startswith("assert") else message


def _of_doctest(kind: str, lines: Sequence[str]) -> str:
    """pytest numbers the docstring's lines, up to the example that failed, and then says how."""
    source = list(takewhile(re.compile(r"(\d{3,}|\?\?\?) |EXAMPLE LOCATION").match, lines))
    example = source[-1].partition(" ")[2].strip() if source else ""
    return "\n".join([f"{kind}: {example}", *lines[len(source) :]])
