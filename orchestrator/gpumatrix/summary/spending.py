"""Where the GPU seconds of many runs went."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from gpumatrix.model.gpu_seconds import USES, KernelSeconds
from gpumatrix.store.spending_queries import Cost

#: Time that was held, by a run which did not record what for.
NOT_BROKEN_DOWN = "not_broken_down"
_ROUNDING = 0.1  # a run's parts are each rounded, and need not add up exactly


def by_use(cost: Cost) -> dict[str, float]:
    """Empty for a run that recorded no time at all."""
    if cost.gpu_seconds is not None:
        return {use: cost.gpu_seconds[use] for use in USES}
    held = sum(seconds for use, seconds in cost.time_spent.items() if use != "queue")
    return {NOT_BROKEN_DOWN: held} if cost.time_spent else {}


class Spending:
    """Sums of seconds. ``uses``, ``hardware`` and ``steps`` each add up to ``held``.

    What no run has recorded is absent, and never zero.
    """

    def __init__(self, costs: Iterable[Cost] = ()) -> None:
        self.runs = 0
        self.untimed = 0  # runs that recorded no time
        self.uses: dict[str, float] = defaultdict(float)
        self.hardware: dict[str, float] = defaultdict(float)
        self.steps: dict[str, float] = defaultdict(float)
        #: By "avoidable" and "reuse_saved", as in ``GpuSeconds``, and how many runs recorded each.
        self.savings: dict[str, float] = defaultdict(float)
        self.recorded: Counter[str] = Counter()
        self._kernels: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
        for cost in costs:
            self.add(cost)

    @property
    def held(self) -> float:
        return sum(self.uses.values())

    def add(self, cost: Cost) -> None:
        uses, seconds = by_use(cost), cost.gpu_seconds or {}
        held = sum(uses.values())
        self.runs += 1
        self.untimed += not uses
        only = {cost.hardware[0]: held} if uses and len(cost.hardware) == 1 else {}
        _add(self.uses, uses, held)
        _add(self.hardware, seconds.get("hardware") or only, held)
        _add(self.steps, seconds.get("steps", {}), held)
        for saving in ("avoidable", "reuse_saved"):
            if seconds.get(saving) is not None:
                self.savings[saving] += seconds[saving]
                self.recorded[saving] += 1
        for one in seconds.get("kernels", ()):
            sums = self._kernels[one["kernel"]]
            sums[0] += one["compiling"]
            sums[1] += one["autotuning"]
            sums[2] += one["avoidable"]

    def kernels(self, most: int) -> list[KernelSeconds]:
        """The costliest first."""
        every = (KernelSeconds(name, *sums) for name, sums in self._kernels.items())
        return sorted(every, key=lambda one: (-one.total, one.kernel))[:most]


def _add(sums: dict[str, float], parts: Mapping[str, float], held: float) -> None:
    for name, seconds in parts.items():
        sums[name] += seconds
    if (rest := held - sum(parts.values())) > (_ROUNDING if parts else 0):
        sums[NOT_BROKEN_DOWN] += rest
