"""What differs between the releases of Ray that gpumatrix supports."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple


class RayRelease(NamedTuple):
    """A minor release. Ray lets a driver join only its own release, so this is the cluster's."""

    major: int
    minor: int

    @classmethod
    def parse(cls, version: str) -> RayRelease:
        major, minor = version.split(".")[:2]
        return cls(int(major), int(minor))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def has_tokens(self) -> bool:
        """Whether Ray checks a token. Older releases ignore ``RAY_AUTH_MODE`` without a word."""
        return self >= (2, 52)

    @property
    def starts_fast(self) -> bool:
        """Whether the private pool's shortcuts through Ray's start are tested on this release."""
        return self == (2, 61)

    def demand_for(self, accelerator: str, gpus: int = 1) -> dict[str, Any]:
        """The arguments of a placement group that asks an autoscaler for such GPUs on one node."""
        if self >= (2, 51):  # from here on, autoscalers know the labels of a KubeRay group
            selector = {"ray.io/accelerator-type": accelerator}
            return {"bundles": [{"GPU": gpus}], "bundle_label_selector": [selector]}
        return {"bundles": [{"GPU": gpus, f"accelerator_type:{accelerator}": 0.001}]}


@functools.cache
def installed() -> RayRelease:
    """The release in this Python's environment, found without the cost of importing it."""
    from importlib import metadata

    return RayRelease.parse(metadata.version("ray"))
