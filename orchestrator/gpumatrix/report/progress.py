"""Progress while a run goes on: live bars in a terminal, plain lines in a log."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

from gpumatrix.engine.progress import Counts, Progress
from gpumatrix.model import Incident, Result, Verdict
from gpumatrix.text import clean, first_line, printable

_LINE_SECONDS = 15.0
_FAILURES_SHOWN = 20


def progress_for(stream: TextIO | None = None, live: bool = False) -> Progress:
    """Writes to ``stream``, or to stderr. A bar or a count sums all targets of one hardware."""
    stream = stream or sys.stderr
    return _Bars(stream) if stream.isatty() and not live else _Lines(stream)


class _Lines(Progress):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._label = ""
        self._failures = 0
        self._last: dict[str, tuple[float, object]] = {}

    @contextlib.contextmanager
    def shown(self, simulated: bool, incidents: Sequence[Incident]) -> Iterator[None]:
        self._label = " (simulated)" if simulated else ""
        self._last.clear()
        for incident in incidents:
            if incident.effect is not Verdict.PASS:
                self._say(incident.message)
        yield

    def update(
        self,
        planned: Mapping[str, int],
        counts: Counts,
        failing: Sequence[Result],
        waiting: Mapping[str, str],
    ) -> None:
        for result in failing[: max(0, _FAILURES_SHOWN - self._failures)]:
            line = f"{result.target.place}{self._label}: {result.outcome} {result.test}"
            self._say(f"{line}: {first_line(result.message)[:200]}")
        self._failures += len(failing)
        for hardware, total in planned.items():
            outcomes = counts.get(hardware, {})
            tally = ", ".join(f"{n:,} {outcome}" for outcome, n in outcomes.items() if n)
            status = waiting.get(hardware) or tally or ("running" if total else "collecting")
            self._show(hardware, sum(outcomes.values()), total, status, hardware in waiting)

    def printed(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(clean(text, len(text)), end="", flush=True)

    def _show(self, hardware: str, done: int, total: int, status: str, waits: bool) -> None:
        phase = (bool(total), waits, 0 < total <= done)
        when, last_phase = self._last.get(hardware, (0.0, None))
        if phase != last_phase or (time.monotonic() > when + _LINE_SECONDS and not phase[2]):
            self._last[hardware] = (time.monotonic(), phase)
            self._say(f"{hardware}{self._label}: {f'{done:,}/{total:,} ' * bool(total)}{status}")

    def _say(self, line: str) -> None:
        with contextlib.suppress(OSError):  # a closed pipe or terminal must not cost the results
            print(printable(line), file=self._stream, flush=True)


class _Bars(_Lines):
    @contextlib.contextmanager
    def shown(self, simulated: bool, incidents: Sequence[Incident]) -> Iterator[None]:
        from rich import console, progress

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(24),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
            console=console.Console(file=self._stream, markup=False, highlight=False, emoji=False),
            transient=True,
            refresh_per_second=4,
        )
        self._tasks: dict[str, progress.TaskID] = {}
        with self._bars, super().shown(simulated, incidents):
            yield

    def _show(self, hardware: str, done: int, total: int, status: str, waits: bool) -> None:
        if hardware not in self._tasks:
            name = hardware + self._label
            self._tasks[hardware] = self._bars.add_task(name, total=None, status="")
        self._bars.update(self._tasks[hardware], completed=done, total=total or None, status=status)

    def _say(self, line: str) -> None:
        self._bars.console.print(printable(line), no_wrap=True, overflow="ellipsis")
