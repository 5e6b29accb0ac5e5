"""A worker's link to its target's controller."""

from __future__ import annotations

import os
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from gpumatrix.model import Outcome
from gpumatrix.model.controller import (
    Collection,
    InputWanted,
    LastStep,
    NeedsAllTests,
    WorkerInput,
    WorkerOutput,
)
from gpumatrix.model.messages import Finished, Recorded, Role, Told
from gpumatrix.model.results import Phase
from gpumatrix.node.process.wire import Channel, Spawn, Waiting
from gpumatrix.node.worker.controller import listeners, snapshots, written
from gpumatrix.node.worker.controller.coverage_data import Coverage
from gpumatrix.node.worker.controller.endings import Endings
from gpumatrix.node.worker.controller.last_steps import last_step
from gpumatrix.node.worker.controller.nodes import on_asking_for_role
from gpumatrix.node.worker.controller.packing import moved, seal, unseal
from gpumatrix.node.worker.controller.reports import Gatherer
from gpumatrix.node.worker.controller.teardowns import SharedTeardowns

# What only the controller is to do: write pytest-benchmark's files, and compare with them.
_CONTROLLERS_OPTIONS = ("json", "save", "autosave", "compare", "compare_fail", "histogram")


class ControllerLink:
    """A pytest plugin for workers. ``run`` takes the place of ``pytest.main``."""

    def __init__(self, spawn: Spawn, channel: Channel) -> None:
        self._start, self._root, self._channel = spawn.start, spawn.source.root, channel
        self._pid = os.getpid()
        self._scratch = Path(f"{spawn.basetemp}-{self._pid}")
        self._coverage = Coverage(self._scratch, self._root, spawn.start.judged)
        self._endings = Endings(self._root, self._tell)
        self._teardowns = SharedTeardowns()
        self._input: WorkerInput | None = None
        self._workerinput: dict[str, Any] | None = None
        self._environ = dict(os.environ)
        self._failed = 0
        self._ran = self._has_snapshots = self._asks = False

    def run(self, arguments: list[str], plugins: list[object]) -> int:
        """The exit status: 0 once the tests have run, since the driver has been told all else."""
        if self._start.role is Role.WORKER:
            self._tell(InputWanted())
        try:
            status = int(pytest.main(arguments, [*plugins, self, self._endings, self._teardowns]))
        except Exception as error:
            if not self._ran:
                raise
            self._endings.on_exception(error)
            return 0
        finally:
            if os.getpid() == self._pid:
                shutil.rmtree(self._scratch, ignore_errors=True)
        if not self._ran:
            return status
        if status != pytest.ExitCode.NO_TESTS_COLLECTED or self._session.testscollected:
            self._endings.on_status(status)
        return 0

    def workerinput(self) -> dict[str, Any] | None:
        """Waits until the controller's session has started. None if there is no controller."""
        if self._input is None and self._start.role is Role.WORKER:
            self._send(Waiting(True))
            self._input = self._channel.receive().message
            self._send(Waiting(False))
            if self._input and self._input.packed:
                self._adopt(*unseal(self._input.packed))
        return self._workerinput

    def describe(self) -> None:
        """For the worker whose collection is the plan."""
        step = self._last_step() if self._start.judged else None
        if self._start.judged:
            config, listens = self._session.config, self._gatherer.listens
            conftests = listeners.listening_conftests(config, self._root)
            needs = self._asks or self._has_snapshots or self._coverage.settings is not None
            warnings = self._early_warnings
            self._tell(Collection(listens, self._has_snapshots, needs, conftests, warnings, step))
        if step and step.is_check:
            needs_all = NeedsAllTests(f"{step.name} needs every test")
            self._send(Recorded(self._start.worker, (needs_all,)))

    def reports_of_file(self, report: pytest.CollectReport) -> bytes:
        """For a file that failed or skipped as a whole."""
        self._gatherer.listens, listens = self._start.judged, self._gatherer.listens
        self._gatherer.add_report(report)
        self._gatherer.listens = listens
        return self._gatherer.take_reports()

    def complete(self, finished: Finished) -> Finished:
        """Add what the controller is to see of a test that has just run."""
        for what, error in self._teardowns.take():
            blamed = finished.test if finished.outcome is Outcome.ERROR else None
            message = f"the teardown of {what} failed: {self._endings.words_of(error)}"
            self._tell(self._endings.failure(message, finished.log, blamed))
            if finished.phase is not Phase.SETUP:  # or the test has not had its turn yet
                finished = finished._replace(phase=Phase.SHARED_TEARDOWN)
        self._endings.test = None
        reports = self._gatherer.take()
        return finished._replace(reports=reports) if reports and self._start.judged else finished

    def must_stop(self) -> bool:
        return self._endings.stops(self._session)

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, None, None]:
        self._coverage.prepare(early_config)
        with on_asking_for_role(self.workerinput):
            yield
        self._coverage.adopt(early_config)
        self._coverage.leave_to_another()

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, object, object]:
        self._asks = listeners.asks_for_reports(config)
        for name in _CONTROLLERS_OPTIONS:
            if hasattr(config.option, f"benchmark_{name}"):
                setattr(config.option, f"benchmark_{name}", None)
        self._gatherer = Gatherer(config)
        return (yield)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if self._start.judged:
            asked = self._asks or (self._input is not None and self._input.listens)
            self._gatherer.listens = asked or listeners.listens(session.config)
            self._has_snapshots = snapshots.has_snapshots(session)
        self._early_warnings = self._gatherer.take_warnings()
        result = yield
        self._ran = True
        session.testsfailed = max(0, session.testsfailed - self._failed)
        return result

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._endings.test = nodeid

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed += report.failed and not hasattr(report, "wasxfail")
        self._gatherer.add_report(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._failed += report.failed

    def pytest_warning_recorded(self, warning_message: Any, when: str, nodeid: str) -> None:
        if when != "config":  # the controller has its own
            self._gatherer.add_warning(warning_message, when, nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> Generator[None, None, None]:
        output = session.config.workeroutput
        output.update(
            exitstatus=int(exitstatus), shouldfail=session.shouldfail, shouldstop=session.shouldstop
        )
        try:
            return (yield)
        finally:
            self._gatherer.close()
            for key in () if self._has_snapshots else snapshots.OUTPUT_KEYS:
                output.pop(key, None)
            coverage = self._coverage.export() if self._ran else b""
            self._tell(WorkerOutput(seal((self._root, output)), coverage))

    def _last_step(self) -> LastStep | None:
        if self._coverage.has_threshold:
            return LastStep("the coverage threshold")
        if self._has_snapshots:
            return LastStep("the search for unused snapshots")
        return last_step(self._session)

    def _adopt(
        self, root: str, workerinput: object, variables: dict[str, Any], made: written.Made
    ) -> None:
        """As xdist's workers do, it inherits the controller's variables: those it has not set."""
        self._workerinput = moved(workerinput, root, self._root)
        for name, value in moved(variables, root, self._root).items():
            if os.environ.get(name) != self._environ.get(name):
                continue
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        written.lay(made, self._root)

    def _tell(self, message: object) -> None:
        self._send(Told(self._start.worker, message))

    def _send(self, message: object) -> None:
        if os.getpid() == self._pid:  # and not a child of a test that forked
            self._channel.send(message)
