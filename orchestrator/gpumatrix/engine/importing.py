"""The driver's side of importing ahead: which fork servers to warm before a device is leased."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from gpumatrix.engine.pool_state import PoolState
from gpumatrix.engine.recorders import JobContext
from gpumatrix.model import Device, Target
from gpumatrix.model import messages as m

# A node without a record answers at once, and is not worth a word.
_SILENT_SECONDS = 1.0


class Importing:
    """A device's lease waits while its node imports for the targets of its hardware."""

    def __init__(
        self,
        context: JobContext,
        pool: PoolState,
        targets: Iterable[Target],
        launch_of: Callable[[Target, Device], m.Launch],
    ) -> None:
        self._context, self._pool, self._launch_of = context, pool, launch_of
        self._targets = [target for target in targets if self._may_start_warm(target)]
        self._asked: dict[tuple[str, str], float] = {}  # when, by node and hardware
        self._awaited: dict[int, tuple[str, str]] = {}

    def ask(self, device: Device) -> None:
        """The job wants a device that it does not hold."""
        place = device.node, device.hardware
        if place in self._asked:
            return
        self._asked[place] = time.monotonic()
        node = self._pool.registry.nodes[device.node]
        launches = (self._launch_of(t, device) for t in self._targets if t.hardware == place[1])
        # A setup runs under the lease, and may install what is imported.
        plain = [
            one
            for one in launches
            if not (one.source.build or one.launcher or one.command or one.check)
        ]
        records = self._context.records_inputs
        for launch in plain[: node.inventory.cores]:
            self._awaited[ticket := next(self._pool.ids)] = place
            scope = self._scope(launch.target)
            node.send([m.Prepare(ticket, launch, device.id, imports=scope, observed=records)])

    def is_awaited(self, device: Device) -> bool:
        return (device.node, device.hardware) in self._awaited.values()

    def is_slow(self, device: Device) -> bool:
        since = self._asked.get((device.node, device.hardware), 0.0)
        return self.is_awaited(device) and time.monotonic() > since + _SILENT_SECONDS

    def hear(self, event: m.Recorded) -> None:
        self._awaited.pop(event.worker, None)

    def lose(self, node: str) -> None:
        self._asked = {place: since for place, since in self._asked.items() if place[0] != node}
        self._awaited = {n: place for n, place in self._awaited.items() if place[0] != node}

    def _may_start_warm(self, target: Target) -> bool:
        context, job = self._context, self._context.job
        timed = job.exclusive or context.suites[target.suite].kind == "benchmark"
        idle = target in job.reuse and job.reuse[target].is_whole
        return not (timed or idle or target.hardware == "cpu")

    def _scope(self, target: Target) -> m.ImportScope:
        job = self._context.job
        if target in job.reuse and job.reuse[target].collected is not None:
            return m.ImportScope.UNCHANGED
        some_files = job.only is not None and job.own_files
        return m.ImportScope.CONFTESTS if some_files else m.ImportScope.ALL
