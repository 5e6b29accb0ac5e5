"""The controller: a pytest session that collects nothing, and is told of every test."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import inspect
import os
import sys
import tempfile
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from gpumatrix.devices.idle_contexts import declare_idle
from gpumatrix.model import controller as c
from gpumatrix.model.messages import Told
from gpumatrix.node.process.wire import Channel, Leaving, Spawn, Waiting
from gpumatrix.node.worker import early_imports, pytest_benchmark
from gpumatrix.node.worker.controller import listeners, written
from gpumatrix.node.worker.controller.coverage_data import DATA_VARIABLE, Coverage
from gpumatrix.node.worker.controller.endings import Endings
from gpumatrix.node.worker.controller.nodes import Node, call_hook, on_asking_for_role, spec_of
from gpumatrix.node.worker.controller.packing import moved, seal, unpack, unseal
from gpumatrix.node.worker.controller.reports import Replayer
from gpumatrix.node.worker.controller.snapshots import Snapshots
from gpumatrix.plugin import main as plugin
from gpumatrix.text import clean

_SUMMARY_LIMIT = 200_000
_GC_THRESHOLD = 100_003
# A file's time comes from a clock that may be a tick behind.
_CLOCK_TICK = 0.02
# gpumatrix's own summary tells of the tests, for all targets at once.
_LEFT_OUT = ("summary_errors", "summary_failures", "short_test_summary", "summary_stats")


class _ByTheTests(int):
    """An exit status that failed tests account for. Whoever sets a status replaces it."""


def run(spawn: Spawn, agent: Channel) -> int:
    """In place of a worker's ``run``. The process's own exit status is 0 once all is told."""
    for name in [name for name in os.environ if name.startswith("PYTEST_XDIST_")]:
        del os.environ[name]
    gc.set_threshold(_GC_THRESHOLD)
    sys.argv = ["pytest", "-p", "no:gpumatrix", "--no-header", *spawn.start.launch.arguments]
    controller = Controller(spawn, agent)
    with tempfile.TemporaryFile("w+", errors="replace") as printed:
        os.dup2(printed.fileno(), 1)
        controller.run(sys.argv[1:])
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        printed.seek(0)
        agent.send(Told(spawn.start.worker, controller.closed(printed.read())), Leaving(None))
    return 0


class Controller:
    """A pytest plugin, in the place of xdist's ``DSession``."""

    def __init__(self, spawn: Spawn, agent: Channel) -> None:
        self._start, self._agent, self._root = spawn.start, agent, spawn.source.root
        self._basetemp = Path(spawn.basetemp)
        source, scratch = spawn.start.launch.source, self._basetemp / "controller"
        self._project = source.root
        # A run of another tree, such as a gate's base, must not replace the user's reports.
        self._reports_wanted = spawn.start.judged and source.root == source.project
        self._files = written.ReportFiles(scratch, self._root, source.root)
        self._coverage = Coverage(scratch / "coverage", self._root, spawn.start.judged)
        self._endings = Endings(self._root, self._on_ending)
        self._failures: list[c.SessionFailure] = []
        self._notes: list[str] = []
        self._nodes: dict[int, Node] = {}
        self._environ, self._began = dict(os.environ), time.time()
        self._made: written.Made | None = None
        self._session: pytest.Session | None = None
        self._snapshots: Snapshots | None = None
        self._has_snapshots = self._judges_coverage = self._has_locked = False
        self._tree_lock = contextlib.ExitStack()

    def run(self, arguments: list[str]) -> None:
        if self._reports_wanted:
            self._files.watch()
        try:
            status = int(pytest.main(arguments, [plugin, pytest_benchmark, self._endings, self]))
        except Exception as error:
            self._endings.on_exception(error)
            return
        finally:
            self._tree_lock.close()
        session = self._session
        by_tests = session and isinstance(session.exitstatus, _ByTheTests)
        self._endings.on_status(
            0 if session and by_tests and status == session.exitstatus else status
        )

    def closed(self, printed: str) -> c.Closed:
        reports = list(self._files.gather()) if self._reports_wanted else []
        if self._judges_coverage and self._reports_wanted:
            with contextlib.suppress(FileNotFoundError):  # the session ended too early for it
                reports.append(self._coverage.data_file(self._project))
        unused = unjudged = None
        if self._snapshots and self._has_snapshots:
            unused, unjudged = self._snapshots.failure, self._snapshots.unjudged
        return c.Closed(
            clean(self._files.as_on_the_driver(printed).strip(), _SUMMARY_LIMIT),
            (*self._failures, unused) if unused else tuple(self._failures),
            tuple(reports),
            self._coverage.shortfall(),
            (unjudged,) if unjudged else (),
            tuple(self._notes),
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, None, None]:
        self._coverage.prepare(early_config)
        with on_asking_for_role(self._lock_tree):
            yield
        self._coverage.adopt(early_config)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, object, object]:
        option = config.option
        # With a mode and no places to run in, xdist takes this for a controller and starts nothing.
        option.dist = "load" if getattr(option, "dist", "no") == "no" else option.dist
        option.numprocesses, option.tx = None, []
        option.distload = option.looponfail = option.usepdb = option.trace = False
        option.basetemp, option.maxfail = None, 0
        if not self._reports_wanted:
            for name in ("xmlpath", "htmlpath", "benchmark_json", "benchmark_histogram"):
                setattr(option, name, None)
            option.benchmark_save = option.benchmark_autosave = None
        if not self._start.judged:
            option.benchmark_compare = option.benchmark_compare_fail = None
        if getattr(option, "update_snapshots", False) and self._root != self._project:
            self._notes.append("--snapshot-update changed the nodes' copies, and not the project")
        self._files.divert(config)
        config.pluginmanager.register(_Distributing(), "dsession")
        self._lock_tree()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None, None, None]:
        config: Any = session.config
        self._session = session
        if factory := getattr(config, "_tmp_path_factory", None):
            factory._basetemp = self._basetemp.parent  # the parent of each worker's, as under xdist
        for name in ("lfplugin", "nfplugin"):  # it does not see what --lf would need
            config.pluginmanager.unregister(name=name)
        self._terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
        if self._terminal:
            self._terminal._show_progress_info = False
            for name in _LEFT_OUT:
                setattr(self._terminal, name, lambda: None)
        with self._silence():
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config = session.config
        early_imports.OF_PROCESS.finish()
        specs = [spec_of(number) for number in range(self._start.numbers)]
        call_hook(config, "pytest_xdist_setupnodes", config=config, specs=specs)
        self._tree_lock.close()
        declare_idle()
        self._files.session_started()
        self._opened = time.time()
        self._replayer, self._snapshots = Replayer(config), Snapshots(config, self._root)
        self._replayer.listens = self._start.judged and listeners.listens(config)
        self._tell(c.Opened(self._replayer.listens, self._coverage.settings))
        gc.freeze()
        with self._silence():
            while not isinstance(message := self._receive(), c.Close):
                self._obey(session, message)
                self._endings.stops(session)
        gc.freeze()
        if message.coverage is None:
            self._coverage.leave_to_another()
        else:
            self._coverage.combine(message.coverage, self._reports_wanted)
            self._judges_coverage = True
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        status, codes = session.exitstatus, pytest.ExitCode
        if self._snapshots is not None:  # the loop has begun
            failed = self._replayer.failed + bool(self._coverage.shortfall())
            by_tests = status == codes.TESTS_FAILED and 0 < session.testsfailed <= failed
            if by_tests or status == codes.NO_TESTS_COLLECTED:
                session.exitstatus = _ByTheTests(status)
        return (yield)

    def _lock_tree(self) -> None:
        """Targets may share a tree, and their hooks may build in it. So they start in turn."""
        if self._has_locked:
            return
        self._has_locked = True
        tree = os.open(self._root, os.O_RDONLY)
        self._tree_lock.callback(os.close, tree)
        self._agent.send(Waiting(True))
        with contextlib.suppress(OSError):  # some file systems have no locks on folders
            fcntl.flock(tree, fcntl.LOCK_EX)
            self._tree_lock.callback(fcntl.flock, tree, fcntl.LOCK_UN)  # a hook may have forked
        self._agent.send(Waiting(False))

    def _receive(self) -> object:
        self._agent.send(Waiting(True))
        message = self._agent.receive().message
        self._agent.send(Waiting(False))
        return message

    def _obey(self, session: pytest.Session, message: object) -> None:
        config = session.config
        match message:
            case c.Reports(tests):
                for result in tests:
                    self._replayer.replay(result, self._node(config, result.worker))
            case c.Configure():
                self._configure(config, message)
            case c.Planned(worker, tests, collection):
                self._load_conftests(config, collection.conftests)
                declare_idle()
                self._replayer.listens |= collection.listens
                self._has_snapshots = collection.has_snapshots
                session.testscollected = len(tests)
                self._replayer.warn(unpack(collection.warnings))
                node = self._node(config, worker)
                call_hook(config, "pytest_xdist_node_collection_finished", node=node, ids=tests)
            case c.WorkerDown(worker, packed, error) if packed or worker in self._nodes:
                node = self._node(config, worker)
                if packed and self._snapshots:
                    root, output = unseal(packed)
                    self._snapshots.take(output, root)
                    node.workeroutput = moved(output, root, self._root)
                call_hook(config, "pytest_testnodedown", node=node, error=error)

    def _node(self, config: pytest.Config, worker: int) -> Node:
        if worker not in self._nodes:  # a launcher's, or none at all
            self._nodes[worker] = Node(config, 0, self._start.numbers, self._start.launch.run_uid)
        return self._nodes[worker]

    def _configure(self, config: pytest.Config, asked: c.Configure) -> None:
        node = Node(config, asked.number, asked.numbers, self._start.launch.run_uid)
        self._nodes[asked.worker] = node
        call_hook(config, "pytest_configure_node", node=node)
        names = {*self._environ, *os.environ} - {DATA_VARIABLE}
        variables = {
            n: os.environ.get(n) for n in names if os.environ.get(n) != self._environ.get(n)
        }
        if asked.needs_files and self._made is None:
            self._made, left = written.made_between(
                self._root, self._began - _CLOCK_TICK, self._opened
            )
            self._notes += [
                f"{name}, which a hook made in the controller, is too large for other nodes: "
                "make it in the suite's `setup`"
                for name in left[:1]
            ]
        made = self._made if asked.needs_files else []
        packed = seal((self._root, node.workerinput, variables, made))
        self._tell(c.WorkerInput(asked.worker, packed, self._replayer.listens))
        call_hook(config, "pytest_testnodeready", node=node)

    def _load_conftests(self, config: Any, folders: tuple[str, ...]) -> None:
        """Plain pytest finds these as it collects, and calls their last hooks too."""
        load = config.pluginmanager._loadconftestmodules
        more = {}
        if "consider_namespace_packages" in inspect.signature(load).parameters:
            more["consider_namespace_packages"] = config.getini("consider_namespace_packages")
        for folder in folders:
            path = Path(os.path.normpath(os.path.join(self._root, folder)))
            load(path, config.getoption("importmode"), config.rootpath, **more)

    @contextlib.contextmanager
    def _silence(self) -> Generator[None, None, None]:
        """Leaves out the terminal's header and its progress."""
        if self._terminal is None:
            yield
            return
        writer = self._terminal._tw
        with open(os.devnull, "w", errors="replace") as nowhere:
            file, writer._file = writer._file, nowhere
            try:
                yield
            finally:
                self._terminal.ensure_newline()
                writer._file = file

    def _on_ending(self, ending: c.SessionFailure | c.StopWanted) -> None:
        if isinstance(ending, c.StopWanted):
            self._tell(ending)
        else:
            self._failures.append(ending)

    def _tell(self, message: object) -> None:
        self._agent.send(Told(self._start.worker, message))


class _Distributing:
    """Suites and plugins ask for the plugin "dsession" to learn that they are in a controller."""

    shouldstop = False
    sched = None
