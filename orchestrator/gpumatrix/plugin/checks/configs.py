"""The variant ``configs``: a test runs until each config that its autotuners could take has run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import pytest
from _pytest.runner import call_and_report

from gpumatrix.model.autotune import Autotune
from gpumatrix.model.checks import Check
from gpumatrix.plugin.checks.base import CheckPlugin
from gpumatrix.plugin.checks.sweep import Choice, Sweep
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.tuning_state import TuningState
from gpumatrix.text import count


class Configs(CheckPlugin):
    """``plugin.triton.every_config`` finds it among the instructions, and fills in the rest."""

    def __init__(self, worker: int, records: Records, tuning: TuningState) -> None:
        super().__init__(Check.CONFIGS, worker, records)
        tuning.policy = Autotune.FIRST  # nothing is timed
        self.sweep = Sweep()
        #: The autotuned launches of this run of the test: kernel, shapes and scalars.
        self.launches: dict[tuple[str, str], None] = {}
        #: Makes the autotuners forget their choices.
        self.forget: Callable[[], None] = lambda: None
        #: Runs a planted bug. It returns why that was not caught, or nothing.
        self.plant: Callable[[], str] | None = None
        self._problem: str | None = None  # until the bug has been planted
        self._swept: dict[Hashable, str] = {}
        self._subtest_failed = False
        records.provide(self)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and hasattr(report, "context"):
            self._subtest_failed = True
            _amend(report, f"it ran {_listed(self.sweep.choices)}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._reports(item, nextitem):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _reports(self, item: Any, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
        """Those of the first run that failed, or else of the first run."""
        sweep = self.sweep = Sweep()
        standing: list[pytest.TestReport] = []
        launched: set[str] = set()
        again, twin = True, None
        while again:
            reports = self._set_up_and_call(item)
            choices, passed = sweep.choices, reports[-1].passed and not self._subtest_failed
            launched |= {kernel for kernel, _ in self.launches}
            if not sweep.runs:
                case = (item.parent, getattr(item, "originalname", item.name), *self.launches)
                twin = self._swept.get(case) if passed and self.launches else None
            decided = twin or not choices or (reports[-1].skipped and not sweep.runs)
            broken = bool(choices) and _is_broken(item)
            again = not (decided or broken) and sweep.goes_on(passed or reports[-1].skipped)
            # For a test that follows itself, the worker tears down only what is its own.
            after = item if again else nextitem
            reports.append(call_and_report(item, "teardown", log=False, nextitem=after))
            if hasattr(item, "_request"):
                item._request, item.funcargs = False, None
            if not standing or (_failure(reports) and not _failure(standing)):
                standing, in_force = reports, choices
            if broken:
                self.suspect = f"the device broke in a run of {_listed(choices)}"
        if (failure := _failure(standing)) and in_force:
            how = f"wrong config: {_listed(sweep.blamed)}" if sweep.blamed else ""
            _amend(failure, how or f"it ran {_listed(in_force)}")
        self._account(launched, twin, whole=standing[-2].passed and not failure)
        if not (failure or twin or self.report.uncovered or standing[-2].skipped):
            self._swept[case] = item.name
        return standing

    def _set_up_and_call(self, item: Any) -> list[pytest.TestReport]:
        self.forget()
        self.launches, self._subtest_failed = {}, False
        item._report_sections.clear()
        if hasattr(item, "_request") and not item._request:
            item._initrequest()
        reports = [call_and_report(item, "setup", log=False)]
        if reports[0].passed:
            reports.append(call_and_report(item, "call", log=False))
        return reports

    def _account(self, launched: set[str], twin: str | None, whole: bool) -> None:
        sweep = self.sweep
        covered, uncovered = sweep.kernels()
        if twin:
            self.report = self.report._replace(subject=f"the same launches as {twin}")
        elif sweep.configs:
            subject = f"{count(sweep.configs, 'config')} in {count(max(sweep.runs, 1), 'run')}"
            self.report = self.report._replace(subject=subject, covered=covered)
        if whole and not twin:
            self.report = self.report._replace(uncovered=uncovered | (launched - covered))
        if self.report.subject and self.plant and self._problem is None and not self.suspect:
            self._problem = self.plant()
        if self._problem:
            self.cannot_vouch(self._problem)


def _is_broken(item: pytest.Item) -> bool:
    """After an illegal access every run would fail, whatever its configs."""
    try:
        item.ihook.pytest_gpumatrix_check_device()
    except (Exception, pytest.fail.Exception):
        return True
    return False


def _failure(reports: Sequence[pytest.TestReport]) -> pytest.TestReport | None:
    return next((report for report in reports if report.failed), None)


def _listed(choices: Sequence[Choice]) -> str:
    return "; ".join(dict.fromkeys(map(str, choices))) or "no autotuned kernel"


def _amend(report: pytest.TestReport, words: str) -> None:
    """The message still begins as pytest wrote it, for rules to match."""
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is None:
        report.sections.append(("configs", words))
    else:
        first, newline, rest = crash.message.partition("\n")
        crash.message = f"{first} [{words}]{newline}{rest}"
