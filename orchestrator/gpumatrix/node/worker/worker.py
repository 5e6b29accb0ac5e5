"""One long-lived pytest process: it collects, then runs the tests that it is given."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import signal
import sys
from collections import deque
from collections.abc import Generator, Sequence
from io import TextIOWrapper
from os import getpid, read  # bound here, like the clocks: tests patch what they like
from pathlib import Path
from time import perf_counter, time
from traceback import format_exception, format_exception_only
from typing import Any, NamedTuple, cast

import pytest

from gpumatrix.model import BAD_OUTCOMES, Outcome
from gpumatrix.model.messages import (
    BatchWanted,
    Collected,
    Describe,
    Finished,
    Ready,
    Recorded,
    Role,
)
from gpumatrix.model.results import Phase
from gpumatrix.node.process.wire import (
    STACK_SIGNAL,
    Capturing,
    Channel,
    Collecting,
    Leaving,
    Spawn,
    Started,
)
from gpumatrix.node.worker import (
    cuda_check,
    device_state,
    early_imports,
    installation,
    preload,
    pytest_benchmark,
)
from gpumatrix.node.worker.artifacts import send_artifacts
from gpumatrix.node.worker.checks import check_plugins
from gpumatrix.node.worker.collection import Collection
from gpumatrix.node.worker.controller import listeners
from gpumatrix.node.worker.controller import session as controller
from gpumatrix.node.worker.controller.link import ControllerLink
from gpumatrix.node.worker.inputs import input_plugins, stop_unless_recording
from gpumatrix.node.worker.redirect import Redirect
from gpumatrix.node.worker.repetition import tear_down_between_repeats
from gpumatrix.node.worker.sanitized import under_sanitizer
from gpumatrix.node.worker.thread_timeout import ThreadTimeout
from gpumatrix.node.worker.xdist_role import XdistRole
from gpumatrix.plugin import main as plugin
from gpumatrix.plugin import triton as triton_hooks
from gpumatrix.plugin.facts import with_versions
from gpumatrix.plugin.outcomes import Tally
from gpumatrix.plugin.output import LOG_LIMIT, MESSAGE_LIMIT
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.signatures import Signatures
from gpumatrix.plugin.tuning_state import TuningState
from gpumatrix.text import clean, file_of, printable

# Freezing time replaces what a module holds by name, but not what a tuple holds.
_CLOCKS = (perf_counter, time)
# Imports make millions of objects and little garbage: looking for it takes a tenth of their time.
_GC_THRESHOLD_AT_START = 100_003
_NOT_COLLECTED = (
    "this test was collected in one process and not in another: its id differs between "
    "processes. Give its parameters fixed values or fixed ids"
)


def run(spawn: Spawn, channel: int, tokens: int, more: Sequence[object] = ()) -> int:
    """Gives the exit status. ``more`` holds further pytest plugins."""
    stop_unless_recording(spawn)
    os.environ.update(spawn.env)
    os.set_inheritable(tokens, False)
    spawn = under_sanitizer(spawn, channel, tokens)
    preload.reseed()
    stacks = os.dup(2)
    faulthandler.enable(stacks)
    faulthandler.register(STACK_SIGNAL, stacks)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Last, so that it shadows nothing: what `python -m pytest` can import works here too.
    sys.path.append(spawn.source.root)
    if spawn.source.root != spawn.source.project:
        Redirect(spawn.source.project, spawn.source.root).install()
    agent = Channel.of(channel)
    early_imports.OF_PROCESS.hide(agent, exact=spawn.start.role is not Role.CONTROLLER)
    if spawn.start.role is Role.CONTROLLER:
        return controller.run(spawn, agent)
    link = ControllerLink(spawn, agent)
    role = XdistRole(spawn.start, spawn.basetemp, link.workerinput)
    os.environ.update(role.environment)
    watcher = preload.ImportWatcher(spawn.source.root, agent.send)
    sys.meta_path.insert(0, watcher)
    arguments = ["-p", "no:gpumatrix", "--no-header", "--no-summary"]
    sys.argv = ["pytest", *arguments, *spawn.start.launch.arguments]
    worker = Worker(spawn, agent, tokens, role, watcher, link)
    tuning = TuningState(spawn.start, spawn.basetemp, worker.records)
    send_artifacts(spawn, worker.records)
    if spawn.start.launch.live:
        cast(TextIOWrapper, sys.stdout).reconfigure(line_buffering=True)
    more = [*more, *check_plugins(spawn, worker.records, tuning)]
    triton_hooks.watch(worker.records)
    more = [*more, *input_plugins(spawn, worker.records)]
    return link.run(
        sys.argv[1:], [plugin, pytest_benchmark, role, tuning, worker.signatures, worker, *more]
    )


class _Case(NamedTuple):
    test: str
    item: pytest.Item | None


class Worker:
    def __init__(
        self,
        spawn: Spawn,
        channel: Channel,
        tokens: int,
        role: XdistRole,
        watcher: preload.ImportWatcher,
        link: ControllerLink,
    ) -> None:
        self._spawn, self._id = spawn, spawn.start.worker
        self._channel, self._tokens = channel, tokens
        self._role, self._watcher, self._link = role, watcher, link
        self._pid = getpid()
        self._batch: deque[tuple[str, int]] = deque()
        self._files: dict[str, Finished] = {}
        self._tally = Tally()
        self.signatures = Signatures(
            [spawn.source.root, spawn.source.project],
            spawn.basetemp,
            spawn.start.launch.secrets.hide,
        )
        self.records = Records(spawn.start.instructions, Path(spawn.cache))
        self._next: list[_Case | None] = []
        self._running: tuple[str | None, float] = (None, 0.0)  # a test, and its start
        self._maxfail = 0
        self._skipped = False
        self._collection_began = 0.0
        self._gc_threshold = gc.get_threshold()[0]
        gc.set_threshold(_GC_THRESHOLD_AT_START)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config: Any = session.config
        if config.option.collectonly:
            raise pytest.UsageError("--collect-only runs nothing; use pytest itself for that")
        self._session = session
        config.pluginmanager.register(ThreadTimeout(self._send))
        self._maxfail, config.option.maxfail = config.option.maxfail or 0, 0  # the driver's job
        with contextlib.suppress(AttributeError, AssertionError):
            config.get_terminal_writer()._file = open(os.devnull, "w")  # noqa: SIM115
        with contextlib.suppress(AttributeError, OSError):
            capture = config.pluginmanager.getplugin("capturemanager")._global_capturing
            fds = (capture.out.tmpfile.fileno(), capture.err.tmpfile.fileno())
            self._send(Capturing(tuple(f"/proc/{self._pid}/fd/{fd}" for fd in fds)))
        self._watcher.begin_collection()
        self._collection_began = _CLOCKS[0]()

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.File | pytest.Directory):
            return None
        path, start = printable(collector.nodeid), self._spawn.start
        unwanted = isinstance(collector, pytest.File) and path not in (start.files or (path,))
        if unwanted or path in start.skip_files:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        self._send(Collecting(path))
        return None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            tally, path = Tally(), printable(report.nodeid) or "."
            reports = self._link.reports_of_file(report)
            tally.add(report)
            ended = Finished(
                self._id, path, tally.outcome, 0, _CLOCKS[1](), tally.message, tally.log
            )
            signature = self.signatures.take(tally.failed)
            self._files[path] = ended._replace(
                phase=Phase.COLLECT, signature=signature, reports=reports
            )
            self._skipped |= report.skipped

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self) -> Generator[None, None, None]:
        self._send(Collecting(None))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        except pytest.UsageError:
            # An id given as an argument is "not found" when its file did not import.
            if not (self._files or self._spawn.start.skip_files or self._spawn.start.files):
                raise
            session.items = self._collect_each_argument(session)
            return True

    def _collect_each_argument(self, session: pytest.Session) -> list[pytest.Item]:
        items: list[pytest.Item] = []
        for argument in session.config.args:
            with contextlib.suppress(pytest.UsageError):
                items += session.perform_collect([argument], genitems=True)
        return items

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._collection = Collection(session.items, self._spawn.start.launch.secrets.hide)
        errors = any(file.outcome is not Outcome.SKIPPED for file in self._files.values())
        early_imports.OF_PROCESS.finish(errors)
        cuda_check.catch_up()
        self._watcher.settle()
        tear_down_between_repeats(session)
        self._choose_next_at_teardown(session)
        gc.freeze()  # collected tests and their imports stay; walking them again is wasted time
        if gc.get_threshold()[0] == _GC_THRESHOLD_AT_START:  # or the project has set its own
            gc.set_threshold(self._gc_threshold)
        facts = with_versions(self._spawn.start.launch.facts)
        seconds = _CLOCKS[0]() - self._collection_began
        self._send(*self._recorded(), Ready(self._id, facts, seconds, installation.fingerprint()))
        case = self._take() if self._await_batch() else None
        news: list[object] = []
        while case is not None:
            # One write ends a test and begins the next: no moment belongs to neither.
            self._send(*news, Started(case.test, _own_timeout(case.item)))
            finished = self._link.complete(self._run(case))
            news = [*self._recorded(), finished]
            if finished.outcome is Outcome.FAULTED:
                self._send(*news, Leaving(None))
                os._exit(0)  # tearing down on a broken device only adds errors
            if self._link.must_stop():
                break
            case = self._next.pop() if self._next else self._take()
        blind = self._spawn.has_gpu and self._skipped
        news += self._recorded()
        self._send(*news, Leaving(device_state.why_invisible() if blind else None))
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._tally.add(report)

    def pytest_internalerror(self, excrepr: object, excinfo: Any) -> None:
        print(f"{excrepr}\nE INTERNALERROR {excinfo.exconly()}", file=sys.__stderr__)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        print(f"E {excinfo.exconly()}", file=sys.__stderr__)

    def _choose_next_at_teardown(self, session: Any) -> None:
        """pytest wants to know the next test before it starts one, but needs it only at teardown.

        Choosing it then leaves no test waiting behind a long one while other workers are idle.
        Only for a hook that looks at the next test is it chosen before.
        """
        teardown = session._setupstate.teardown_exact

        def teardown_for_next(nextitem: object) -> None:
            if nextitem is self._stand_in and getpid() == self._pid:
                nextitem = self._next_item()
            teardown(nextitem)

        self._stand_in: object = object()
        # A launcher's ranks go on only once it is known that they have fared alike.
        is_rank = bool(self._spawn.start.launch.launcher)
        self._shows_next = not is_rank and listeners.asks_for_next_test(session.config)
        session._setupstate.teardown_exact = teardown_for_next

    def _next_item(self) -> pytest.Item | None:
        if not self._next:
            self._next.append(self._take())
        return self._next[0].item if self._next[0] else None

    def _run(self, case: _Case) -> Finished:
        began, clock = _CLOCKS[1](), _CLOCKS[0]()
        if case.item is None:
            broken = self._files.get(file_of(case.test))
            absent = Finished(self._id, "", Outcome.ERROR, message=_NOT_COLLECTED)
            return (broken or absent)._replace(
                test=case.test,
                outcome=Outcome.ERROR,
                started=began,
                phase=Phase.COLLECT,
                reports=b"",
            )
        item: Any = case.item
        tally = self._tally = Tally()
        failures = self._session.testsfailed
        self._running = (case.test, clock)
        if self._shows_next:
            self._stand_in = self._next_item()
            began, clock = _CLOCKS[1](), _CLOCKS[0]()
        else:
            self._stand_in = _any_other(item, self._session.items)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._stand_in)
        self._running = (None, 0.0)
        tally.close(self._session.testsfailed - failures)
        fault = self._check_device(item)
        outcome, message = tally.outcome, tally.message
        if not tally.reported:
            outcome, message = Outcome.ERROR, "a plugin ran this test and reported nothing"
        log = tally.log if outcome in BAD_OUTCOMES or outcome is Outcome.FLAKY or fault else ""
        signature = self.signatures.take(tally.failed) if tally.failed else None
        if fault:
            outcome = Outcome.FAULTED
            signature = self.signatures.of_fault(fault, signature)
            message = clean("".join(format_exception_only(fault)).strip(), MESSAGE_LIMIT)
            trace = "".join(format_exception(fault))
            log = clean(f"{log}\n--- device check after the test ---\n{trace}".strip(), LOG_LIMIT)
        self._skipped |= outcome is Outcome.SKIPPED
        item._report_sections.clear()
        return Finished(
            self._id,
            case.test,
            outcome,
            _CLOCKS[0]() - clock,
            began,
            message,
            log,
            tally.phase,
            tuple(item.stash.get(plugin.MEASUREMENTS, ())),
            {printable(str(k)): clean(str(v), MESSAGE_LIMIT) for k, v in item.user_properties},
            signature,
        )

    def _check_device(self, item: pytest.Item) -> BaseException | None:
        try:
            item.ihook.pytest_gpumatrix_check_device()
            device_state.return_spare_memory(self._spawn.start.sharing)
        except (Exception, pytest.fail.Exception) as error:
            return error
        return None

    def _take(self) -> _Case | None:
        """Each test costs a byte from a pipe, which the agent empties to take tests back."""
        while True:
            with contextlib.suppress(BlockingIOError):
                if read(self._tokens, 1):
                    test, mark = self._batch.popleft()
                    return _Case(test, self._collection.find(test, mark))
            running, began = self._running
            self._send(BatchWanted(self._id, running, _CLOCKS[0]() - began if running else 0.0))
            if not self._await_batch():
                return None

    def _await_batch(self) -> bool:
        while isinstance(message := self._channel.receive(), Describe):
            tests = self._collection.describe(self._role.dist)
            rootdir = os.path.relpath(self._session.config.rootpath, self._spawn.source.root)
            self._link.describe()
            self._send(Collected(self._id, tests, [*self._files.values()], self._maxfail, rootdir))
        self._batch = deque(message.tests)
        return bool(self._batch)

    def _recorded(self) -> list[object]:
        records = self.records.take()
        return [Recorded(self._id, records)] if records else []

    def _send(self, *messages: object) -> None:
        if getpid() != self._pid:  # a test forked, and its child has come back into pytest
            os._exit(0)
        self._channel.send(*messages)


def _any_other(item: pytest.Item, items: list[pytest.Item]) -> pytest.Item | None:
    """What other plugins are shown as the next test."""
    return next((other for other in items[:2] if other is not item), None)


def _own_timeout(item: pytest.Item | None) -> float | None:
    mark = item.get_closest_marker("timeout") if item else None
    seconds = (mark.args[0] if mark.args else mark.kwargs.get("timeout")) if mark else None
    return float(seconds) if isinstance(seconds, int | float) else None
