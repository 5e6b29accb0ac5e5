"""What a job that may wait for nodes tells an autoscaler: GPUs to add, and nodes to take away."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from gpumatrix.engine.request import Job, Request
from gpumatrix.matrix import Matrix
from gpumatrix.model import RunKind, Target

IDLE_SECONDS = 60.0


@dataclass
class Autoscaling:
    accelerators: Mapping[str, str | None]  # Ray's name for each hardware
    expected: Mapping[Target, float]  # the seconds that whole targets took before
    may_leave_nodes: bool  # no later job counts on them
    #: The nodes that the job has left, with their kinds of hardware.
    left: dict[str, Collection[str]] = field(default_factory=dict)
    _last_used: dict[str, float] = field(default_factory=dict)

    def to_leave(
        self,
        nodes: Mapping[str, Collection[str]],
        occupied: Collection[str],
        busy: Collection[str],
        now: float,
    ) -> list[str]:
        """The ``nodes`` that have long had no process, and no work waiting for their hardware."""
        self._last_used = {
            node: now
            if node in occupied or not set(kinds).isdisjoint(busy)
            else self._last_used.get(node, now)
            for node, kinds in nodes.items()
        }
        idle = [node for node, used in self._last_used.items() if now - used > IDLE_SECONDS]
        leaving = idle if self.may_leave_nodes else []
        self.left |= {node: nodes[node] for node in leaving}
        return leaving

    def to_return_to(self, busy: Collection[str]) -> list[str]:
        """The nodes that were left, and for whose hardware there is work again."""
        nodes = [node for node, kinds in self.left.items() if not set(kinds).isdisjoint(busy)]
        for node in nodes:
            del self.left[node]
        return nodes


def autoscaling_for(
    request: Request,
    job: Job,
    matrix: Matrix,
    targets: Collection[Target],
    durations: Callable[[Target], Mapping[str, float]],
) -> Autoscaling | None:
    """Only ``--wait`` on a joined cluster says that nodes may come and go."""
    if not (request.wait and request.address) or job.devices is not None:
        return None
    narrowed = (request.paths, request.pytest_args, request.shard, job.only, job.reuse, job.resume)
    return Autoscaling(
        {name: hardware.ray_accelerator for name, hardware in matrix.hardware.items()},
        {} if any(narrowed) else {target: sum(durations(target).values()) for target in targets},
        may_leave_nodes=job.kind is RunKind.RUN and job.only is None and job.root is None,
    )
