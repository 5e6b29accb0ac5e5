"""A worker that runs a suite's ``command`` in place of pytest, and reads its JUnit XML.

The tests are known only once the command has run, so running it is this worker's collection. One
run gives one attempt of every test, and each attempt is used once at most.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import signal
import subprocess
import tempfile
import threading
import time
import zlib
from collections.abc import Collection
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, cast

from gpumatrix.model import BAD_OUTCOMES, Outcome
from gpumatrix.model import messages as m
from gpumatrix.model.failure import FailureSignature
from gpumatrix.model.keys import COMMAND
from gpumatrix.node.process import reaper
from gpumatrix.node.process.commands import Completed
from gpumatrix.node.process.wire import Channel, Collecting, Leaving, Spawn, Started
from gpumatrix.node.worker import installation, junit
from gpumatrix.node.worker.junit import Case
from gpumatrix.plugin.facts import with_versions
from gpumatrix.plugin.output import MESSAGE_LIMIT, Output
from gpumatrix.text import clip, describe_exit

# The agent's deadline is this much later than the command's, for reading the report.
_READING_SECONDS = 60.0
# A shell's statuses: from this one for a program that it cannot start, and for signals.
_CANNOT_START, _SIGNALLED = 126, 128
_LAST_LINES = 5
_LONGEST_LINE = 1000  # that is still found in the output if two reads divide it


class CommandRun(NamedTuple):
    """What one run of the command has shown."""

    cases: dict[str, Case]
    problem: Case | None  # what went wrong that no test accounts for
    started: float = 0.0

    def take(self, test: str, problem_is_told: bool) -> Case:
        """Unless the problem has a result of its own, no test passes beside it."""
        case = self.cases.pop(test, None)
        if case and (problem_is_told or not self.problem or case.outcome in BAD_OUTCOMES):
            return case
        return self.problem or Case(Outcome.ERROR, message="the command did not report this test")


def judge(
    done: Completed, report: Path, started: float, launch: m.Launch, fixtures: Collection[str] = ()
) -> CommandRun:
    """What the command's end, its report and its ``failed_fixtures`` amount to together."""
    try:
        cases, unreadable = junit.read(report, started, launch.target.suite), ""
    except junit.ReportError as error:
        cases, unreadable = {}, str(error)
    cases = junit.with_fixtures(cases, fixtures, done.output)
    cases = {launch.secrets.hide(name): case for name, case in cases.items()}  # as the driver asks
    failures = sum(case.outcome in BAD_OUTCOMES for case in cases.values())
    code, outcome, message = done.code, Outcome.ERROR, ""
    if code is None:
        outcome, message = Outcome.TIMEOUT, f"timed out after {launch.timeout:g} s"
    elif code < 0 or (_SIGNALLED < code <= _SIGNALLED + signal.SIGRTMAX and code != failures):
        killed = describe_exit(code if code < 0 else _SIGNALLED - code)
        outcome, message = Outcome.CRASHED, f"crashed: the command {killed}"
    elif unreadable:
        message = f"the command {describe_exit(code)}, and {unreadable}"
    elif code and (not failures or (_CANNOT_START <= code < _SIGNALLED and code != failures)):
        message = f"the command {describe_exit(code)}, and no failure in its report explains that"
    if not message:
        return CommandRun(cases, None, started)
    if outcome is Outcome.ERROR:  # its last words tell one broken build from another
        message = "\n".join([message, *done.output.strip().splitlines()[-_LAST_LINES:]])
    problem = Case(outcome, time.time() - started, clip(message, MESSAGE_LIMIT), done.output)
    return CommandRun(cases, problem, started)


def run(spawn: Spawn, channel: int, tokens: int) -> int:
    os.environ.update(spawn.env)
    os.set_inheritable(tokens, False)
    reaper.adopt_orphans()
    CommandWorker(spawn, Channel.of(channel), tokens).serve()
    return 0


class CommandWorker:
    """Answers the agent as a pytest worker does."""

    def __init__(self, spawn: Spawn, channel: Channel, tokens: int) -> None:
        self._spawn, self._channel, self._tokens = spawn, channel, tokens
        self._id, self._launch = spawn.start.worker, spawn.start.launch
        self._described = self._answered = False
        self._run = CommandRun({}, None)
        # Each retry has a worker of its own. Those on the same devices share a run of the command.
        devices = zlib.crc32(repr(spawn.start.devices).encode())
        self._unused = Path(spawn.basetemp).with_name(f"unused-{devices:08x}")
        # A gate collects its base, and asks about the base's tests in a later job.
        whose = (self._launch.source.root, self._launch.target, self._launch.command, devices)
        self._unasked = self._unused.parent.with_name(sha256(ascii(whose).encode()).hexdigest())
        Path(spawn.basetemp).mkdir(exist_ok=True)

    def serve(self) -> None:
        facts = with_versions(self._launch.facts)
        self._channel.send(m.Ready(self._id, facts, 0.0, installation.fingerprint()))
        self._run = _take_from(self._unused) or self._run
        while True:
            message = self._channel.receive()
            if isinstance(message, m.Describe):
                self._describe()
            elif message.tests:
                self._answer([test for test, _ in message.tests])
            else:
                break
        is_export = self._launch.source.root != self._launch.source.project  # and never changes
        if not self._described:
            _leave_in(self._unused, self._run)
        elif not self._answered and self._run.cases and not self._run.problem and is_export:
            _leave_in(self._unasked, self._run)
        self._channel.send(Leaving(None))

    def _describe(self) -> None:
        self._channel.send(Collecting(None))
        self._run, self._described = _take_from(self._unasked) or self._execute(), True
        cases, problem, _ = self._run
        names, devices = self._launch.arguments, len(self._spawn.start.devices)
        tests = [test for test in cases if not names or {test, test.partition("::")[0]} & {*names}]
        planned = [m.Planned(test, gpus=devices, exclusive=True, group=COMMAND) for test in tests]
        whole = [self._finished(COMMAND, problem)] if problem else []
        self._channel.send(Collecting(None), m.Collected(self._id, planned, whole))

    def _answer(self, tests: list[str]) -> None:
        news: list[object] = []
        self._answered = True
        for test in tests:
            try:
                os.read(self._tokens, 1)
            except BlockingIOError:  # the rest has been taken back
                break
            self._channel.send(*news, Started(test, self._launch.timeout + _READING_SECONDS))
            if test not in self._run.cases:
                self._run, self._described = self._execute(), False
            news = [self._finished(test, self._run.take(test, self._described))]
        self._channel.send(*news, m.BatchWanted(self._id))

    def _finished(self, test: str, case: Case) -> m.Finished:
        source = self._spawn.source
        folders = [source.root, source.project, self._spawn.basetemp]
        signature = None
        if case.outcome in BAD_OUTCOMES:
            words = self._launch.secrets.hide(case.evidence or case.message)
            signature = FailureSignature.from_message(case.outcome, words, folders)
        return m.Finished(
            self._id,
            test,
            case.outcome,
            case.duration,
            self._run.started,
            case.message,
            case.log,
            properties=case.properties,
            signature=signature,
        )

    def _execute(self) -> CommandRun:
        with tempfile.TemporaryDirectory(dir=self._spawn.basetemp) as folder:
            report, started = Path(folder, "junit.xml"), time.time()
            done, fixtures = self._call(report)
            return judge(done, report, started, self._launch, fixtures)

    def _call(self, report: Path) -> tuple[Completed, set[str]]:
        process = subprocess.Popen(
            ["sh", "-c", str(self._launch.command)],
            env={**os.environ, "GPUMATRIX_JUNIT": str(report)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # a script's `kill 0` must not reach this process
        )
        output, fixtures = Output(), set[str]()

        def copy(pipe: io.BufferedReader) -> None:
            recent = b""
            while data := pipe.read1():
                output.add(data)
                recent = recent[-_LONGEST_LINE:] + data
                fixtures.update(junit.failed_fixtures(recent.decode(errors="replace")))
                os.write(1, data)

        copying = threading.Thread(target=copy, args=(cast(io.BufferedReader, process.stdout),))
        copying.start()
        code = None
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = process.wait(self._launch.timeout)
        reaper.end_descendants(0.0 if code is None else 0.3)
        copying.join()
        return Completed(code, str(output)), fixtures


def _leave_in(path: Path, unused: CommandRun) -> None:
    path.with_suffix(".new").write_bytes(pickle.dumps(unused))
    path.with_suffix(".new").replace(path)


def _take_from(path: Path) -> CommandRun | None:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    path.unlink()
    return cast(CommandRun, pickle.loads(data))
