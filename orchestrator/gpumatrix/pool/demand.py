"""Shows an autoscaler the GPUs that a run could use, as placement groups that wait."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import ray

from gpumatrix.pool import ray_release

_log = logging.getLogger(__name__)

_PAUSE_SECONDS = 30.0


class Demand:
    """Any thread sets ``wanted``. One thread calls ``update``, which may block.

    Ray's own ``request_resources`` would replace other users' requests, and outlive the run.
    """

    def __init__(self) -> None:
        #: By type of accelerator, how many GPUs each request needs on one node.
        self.wanted: Mapping[str, Sequence[int]] = {}
        self._groups: dict[str, list[tuple[int, Any]]] = {}
        self._paused_until: dict[str, float] = {}

    def update(self, now: float) -> None:
        wanted = self.wanted
        for name in {*wanted, *self._groups}:
            try:
                self._ask(name, wanted.get(name, ()), now)
            except Exception as error:  # such as a name that is no valid label
                _log.warning("cannot ask an autoscaler for the GPU %s: %s", name, error)
                self._paused_until[name] = now + _PAUSE_SECONDS

    def _ask(self, name: str, sizes: Sequence[int], now: float) -> None:
        groups = self._groups.setdefault(name, [])
        if any(_is_placed(group) for _, group in groups):
            # It now holds a GPU against our own agent, and the others would get it next.
            self._paused_until[name] = now + _PAUSE_SECONDS
        if now < self._paused_until.get(name, now):
            sizes = ()
        if list(sizes) != [size for size, _ in groups]:
            _log.info("asking an autoscaler for %d more of the GPU %s", sum(sizes), name)
        while [size for size, _ in groups] != list(sizes[: len(groups)]):
            ray.util.remove_placement_group(groups.pop()[1])
        for size in sizes[len(groups) :]:
            demand = ray_release.installed().demand_for(name, size)
            groups.append((size, ray.util.placement_group(**demand)))


def _is_placed(group: Any) -> bool:
    return bool(ray.util.placement_group_table(group).get("state") == "CREATED")
