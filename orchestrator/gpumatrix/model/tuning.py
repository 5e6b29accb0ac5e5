"""What workers and the driver tell each other about autotuning."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpumatrix.model.kernels import KernelId


class TuningKey(NamedTuple):
    """One question to an autotuner: a kernel, and the arguments that its choice depends on."""

    kernel: KernelId
    key: str


class Timed(NamedTuple):
    """From a worker: the config that won when a key's configs were timed."""

    key: TuningKey
    config: str


class Unrecorded(NamedTuple):
    """From a worker under ``recorded``: it had no winner to take, and took the first config."""

    key: TuningKey


class Unpinned(NamedTuple):
    """From a worker: this test is a benchmark, and runs under ``full`` whatever the policy."""

    test: str


class Unpinnable(NamedTuple):
    """From a worker: this kernel's autotuner keeps its own cache, so its configs were timed."""

    kernel: KernelId


class TuningSetup(NamedTuple):
    """To a worker."""

    card: str
    cores: int  # of its node
    shares: bool = False  # whether it may take timings that another worker has made
    winners: Mapping[TuningKey, str] = {}  # under ``recorded``


@dataclass(frozen=True, slots=True)
class Winner:
    """The config that a full run found best, as the store keeps it."""

    card: str
    variant: str
    kernel: KernelId
    key: str
    config: str
