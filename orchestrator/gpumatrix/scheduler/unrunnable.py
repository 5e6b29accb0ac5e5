"""Ends the work that no device will ever take, so that each planned test still has an outcome."""

from __future__ import annotations

from collections.abc import Callable

from gpumatrix.model import Incident, IncidentKind, Verdict
from gpumatrix.scheduler.placement import widest
from gpumatrix.scheduler.retries import RetryTracker
from gpumatrix.scheduler.startup_failures import StartupFailures
from gpumatrix.scheduler.state import HardwareGroup, Output, Rerun, TargetQueue


class UnrunnableWork:
    """Takes tests and reruns out of their queues, and has ``retries`` settle them."""

    def __init__(
        self, emit: Callable[[Output], None], retries: RetryTracker, startups: StartupFailures
    ) -> None:
        self._emit, self._retries, self._startups = emit, retries, startups

    def drop_dead_reruns(self, group: HardwareGroup) -> None:
        """Those that were cancelled, whose device is gone, or whose search has no time left."""

        def is_dead(rerun: Rerun) -> bool:
            gone = rerun.on not in group.devices or rerun.on in rerun.case.queue.barred
            hopeless = rerun.before and self._retries.search.seconds_left <= 0
            return rerun.cancelled or bool(hopeless) or (rerun.on is not None and gone)

        for rerun in [rerun for rerun in group.reruns if is_dead(rerun)]:
            group.reruns.remove(rerun)
            self._retries.answer(rerun, None)

    def drop(self, group: HardwareGroup, queue: TargetQueue, reruns: list[Rerun]) -> None:
        """Give up on those of ``reruns`` and of the queue's tests that the group cannot take."""
        for rerun in reruns:
            if rerun.case.planned.gpus > widest(group, queue, rerun.on):
                group.reruns.remove(rerun)
                self._retries.answer(rerun, None)
        most, least = widest(group, queue), queue.first_width
        if 0 < most < least and not (queue.barred or queue.workers):
            reason = f"needs {least} {group.name} on one node; the pool has at most {most}"
            self.give_up(queue, reason, IncidentKind.MISSING_HARDWARE)
        elif most >= max(1, least):
            for width in [width for width in queue.backlogs if width > most]:
                reason = f"needs {width} {group.name} on one node; the pool has at most {most}"
                for case in queue.backlog(width).drain():
                    self._retries.give_up(case, reason)
        elif queue.workers or not queue.has_work:
            pass  # what they were given comes back first
        elif group.devices:
            self.give_up(queue, self._startups.abandon(queue), None)
        else:
            reason = f"the pool has no usable {group.name}"
            self.give_up(queue, reason, IncidentKind.MISSING_HARDWARE)

    def give_up(self, queue: TargetQueue, reason: str, why: IncidentKind | None) -> None:
        """All that waits in the queue is not run. ``why`` is told if it was never collected."""
        for backlog in queue.backlogs.values():
            for case in backlog.drain():
                self._retries.give_up(case, reason)
        if not queue.planned and why is not None:
            target = queue.target
            message = f"suite {target.suite} was not collected on {target.place}: {reason}"
            self._emit(Incident.on(target, why, message, Verdict.INCOMPLETE))
        queue.planned = True
