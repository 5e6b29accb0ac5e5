"""Logs what the scheduler is told and what it decides, since it has no I/O of its own.

Searching the log for a test's id finds each worker that was given the test and why. Searching for
that worker finds its devices, why it was started, and how it ended.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable

from gpumatrix.model import BAD_OUTCOMES, Incident
from gpumatrix.model import messages as m
from gpumatrix.scheduler import state

_log = logging.getLogger(__name__)


def log_outputs(outputs: Iterable[state.Output]) -> None:
    """Batches that follow each other share a record: making one costs as much as scheduling one."""
    batches: list[str] = []
    for output in outputs:
        if isinstance(output, m.Assign):
            if tests := output.tests:
                ids = " ".join([test for test, _ in tests])
                given = f"{len(tests)} ({output.reason})"
                batches.append(f"worker {output.worker} is given {given}: {ids}")
        elif not isinstance(output, state.Settled) or _is_notable(output):
            _log_batches(batches)
            _log_output(output)
    _log_batches(batches)


def _is_notable(settled: state.Settled) -> bool:
    return len(settled.attempts) != 1 or settled.outcome in BAD_OUTCOMES


def _log_batches(lines: list[str]) -> None:
    if lines:
        _log.debug("%s", "\n".join(lines))
        lines.clear()


def _log_output(output: state.Output) -> None:
    match output:
        case state.Settled():
            tried = "; ".join(
                f"{a.outcome} on {a.device}"
                + (f" (discounted: {a.discounted})" if a.discounted else "")
                for a in output.attempts
            )
            why = ". ".join(filter(None, [tried or output.message, output.note]))
            _log.info("%s of %s is %s: %s", output.test.id, output.target, output.outcome, why)
        case state.Begin():
            devices = ", ".join(output.devices) + " alone" * output.alone
            _log.info(
                "worker %d starts on %s for %s: %s",
                output.worker,
                devices,
                output.target,
                output.reason,
            )
        case m.Recall(worker):
            _log.debug("worker %d is asked to give back what it has not begun", worker)
        case m.Kill(worker):
            _log.info("worker %d is stopped", worker)
        case m.Acquire(device):
            _log.debug("asking for %s", device)
        case m.Release(device):
            _log.info("giving back %s", device)
        case Incident():
            _log.info("%s: %s", output.kind, output.message)


def log_event(event: m.Event) -> None:
    match event:
        case m.Leased(device):
            _log.info("%s is ours", device)
        case m.Contested(device, claim):
            _log.info("other runs' claim on %s: %s", device, claim)
        case m.Inspected(device, problem, unchecked):
            gaps = "".join(f"; not checked: {check}" for check in unchecked)
            _log.info("health of %s: %s%s", device, problem or "no problem found", gaps)
        case m.Ready(worker, _, seconds):
            _log.debug("worker %d is ready, after %.2f s of collecting", worker, seconds)
        case m.Collected(worker, tests):
            _log.info("worker %d collected %d, which are its target's plan", worker, len(tests))
        case m.Returned(worker, number):
            _log.debug("worker %d gives back its last %d", worker, number)
        case m.Exited():
            where = " ".join(filter(None, [event.stage, event.subject, event.message]))
            _log.info("worker %d ended (%s) at: %s", event.worker, event.end, where)
