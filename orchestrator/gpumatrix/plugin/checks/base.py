"""What all checks share: their report on each test, and their longer time limits."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, NamedTuple

import pytest

from gpumatrix.model.checks import Check, Checked, FoundOutsideTests, KernelBugError
from gpumatrix.plugin.records import Records

__tracebackhide__ = True


class Found(NamedTuple):
    """A bug. ``message`` is the same whenever it happens; ``details`` need not be."""

    message: str
    details: str = ""


class CheckPlugin:
    """A pytest plugin. A subclass keeps ``report`` up to date while a test runs."""

    def __init__(self, check: Check, worker: int, records: Records) -> None:
        self.check, self.records = check, records
        self.report = Checked(worker)
        #: What to blame if the test leaves the device unusable.
        self.suspect = ""

    def inspect(self) -> Found | None:
        """What has gone wrong since the last call."""
        return None

    def cannot_vouch(self, problem: str, log: str = "") -> None:
        self.report = self.report._replace(problem=problem, log=log)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[pytest.Item]) -> None:
        """pytest-timeout's limits grow as gpumatrix's own do."""
        if getattr(config, "_env_timeout", None):
            config._env_timeout *= self.check.slowdown
        for item in items:
            if mark := item.get_closest_marker("timeout"):
                options = dict(mark.kwargs)
                seconds = mark.args[0] if mark.args else options.pop("timeout", None)
                if isinstance(seconds, int | float):
                    longer = (seconds * self.check.slowdown, *mark.args[1:])
                    item.add_marker(pytest.mark.timeout(*longer, **options), append=False)

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_with_report(self) -> Generator[None, object, object]:
        self.report, self.suspect = Checked(self.report.worker), ""
        try:
            return (yield)
        finally:
            self.records.post(self.report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._inspected(item, "call")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        yield from self._inspected(item, "teardown")

    @pytest.hookimpl(wrapper=True)
    def pytest_gpumatrix_check_device(self) -> Generator[None, None, None]:
        try:
            yield
        except Exception as fault:
            if self.suspect:
                raise KernelBugError(f"{self.suspect}\n{fault}") from fault
            raise

    def tell_outside_tests(self, found: Found | None) -> None:
        if found:
            self.records.post(FoundOutsideTests(*found))

    def _inspected(self, item: pytest.Item, when: str) -> Generator[None, None, None]:
        """A bug goes before the test's own failure, which may be only its consequence."""
        __tracebackhide__ = True
        try:
            yield
        finally:
            if found := self.inspect():
                self.suspect = found.message
                if found.details:
                    item.add_report_section(when, str(self.check), found.details)
                raise KernelBugError(found.message)
