"""A GPU, and what rules may know of it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gpumatrix.model.keys import Target


@dataclass(frozen=True, slots=True)
class Device:
    """One GPU of the pool, a simulated one, or a machine that has none.

    A node describes its devices as the vendor's library does. The driver then sets ``hardware``
    to the matrix's name for that kind of card, and decides on ``workers``.
    """

    id: str  # unique in the pool, and the same from run to run: "gpu-box-3:0"
    hardware: str
    node: str
    index: int = 0  # among the node's cards of this vendor, whatever the masks hide
    name: str = ""  # as the driver gives it: "NVIDIA H100 80GB HBM3"
    uuid: str | None = None
    memory: int | None = None  # bytes
    driver: str | None = None
    simulated: bool = False
    vendor: str | None = None
    arch: str | None = None
    one_process: bool = False  # its compute mode admits a single process
    workers: int = 1  # test processes at a time
    # The rest is for its node, and is not stored.
    selector: str | None = field(default=None, compare=False)  # in masks, where not its index
    ray_id: str | None = field(default=None, compare=False)  # as ray.get_gpu_ids() gives it

    @property
    def is_gpu(self) -> bool:
        """False for a simulated device, and for a machine without a GPU."""
        return self.vendor is not None


@dataclass(frozen=True, slots=True)
class Facts:
    """What a rule's ``when`` is compared with. ``None`` is unknown or absent."""

    hardware: str
    vendor: str | None = None
    family: str | None = None
    arch: str | None = None
    capability: str | None = None
    torch: str | None = None
    triton: str | None = None
    cuda: str | None = None
    rocm: str | None = None
    driver: str | None = None
    python: str | None = None
    # The rest is for judging a test, and is not stored.
    suite: str | None = None
    variant: str | None = None
    #: The name and the version of each package that a rule asks about.
    packages: tuple[tuple[str, str | None], ...] = ()
    markers: frozenset[str] | None = None  # the test's

    def on(self, target: Target) -> Facts:
        return replace(self, suite=target.suite, variant=target.variant)

    @property
    def versions(self) -> dict[str, str]:
        """Those of the software that are known."""
        names = ("torch", "triton", "cuda", "rocm", "driver", "python")
        return {name: value for name in names if (value := getattr(self, name))}
