"""The driver's side of ``--autotune``: who runs under which policy, and the recorded winners."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from gpumatrix import defaults
from gpumatrix.engine.device_registry import DeviceRegistry
from gpumatrix.engine.recorders import JobContext, Recorder
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix, Suite
from gpumatrix.model import Device, Incident, IncidentKind, Result, ResultKey, Target
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.checks import Check
from gpumatrix.model.fingerprint import Difference, listed
from gpumatrix.model.kernels import Unsupported
from gpumatrix.model.messages import Launch
from gpumatrix.model.tuning import (
    Timed,
    TuningKey,
    TuningSetup,
    Unpinnable,
    Unpinned,
    Unrecorded,
    Winner,
)
from gpumatrix.node.agent.trees import digest_of
from gpumatrix.text import choices_hint, count

if TYPE_CHECKING:
    from gpumatrix.engine.request import Request
    from gpumatrix.store import Store

_log = logging.getLogger(__name__)

#: Where a fingerprint holds a policy other than ``full``.
POLICY = Difference("arguments", "autotune")


def resolved(request: Request, matrix: Matrix) -> Request:
    """The request with its policy named: its own, or else its profile's, or else the default."""
    profile = matrix.profiles.get(request.profile or "")
    given = request.autotune
    if given is None:
        given = (profile.autotune if profile else None) or defaults.AUTOTUNE
    names = [str(policy) for policy in Autotune]
    if given not in names:
        raise UsageError(f"--autotune: unknown policy {given[:80]!r}", choices_hint(given, names))
    return dataclasses.replace(request, autotune=str(given))


def policy_of(request: Request, suite: Suite | None = None) -> Autotune:
    """Benchmarks are never pinned, and a command's processes are out of reach."""
    if suite is not None and (suite.kind == "benchmark" or suite.command):
        return Autotune.FULL
    return Autotune(request.autotune or defaults.AUTOTUNE)


class RecordedWinners:
    """Read once in a session, so that both sides of a gate take the same configs."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, bool, str], tuple[dict[TuningKey, str], str]] = {}

    def for_worker(
        self, store: Store | None, launch: Launch, device: Device
    ) -> tuple[Mapping[TuningKey, str], str]:
        """The winners, and their digest. Another variant's stand in where its own has none."""
        from gpumatrix.store.winners import winners_on

        card, simulated, variant = place = (_card(device), device.simulated, launch.target.variant)
        if place not in self._known:
            found = winners_on(store, card, simulated) if store else []
            found.sort(key=lambda one: one.variant == variant)
            configs = {TuningKey(one.kernel, one.key): one.config for one in found}
            self._known[place] = configs, digest_of(sorted(configs.items()))
            _log.info("%d winners are recorded for %s", len(configs), card)
        return self._known[place]


class AutotuneRecorder(Recorder):
    """Hands out and stores winners, and knows under which policy each test of a job runs."""

    def __init__(
        self, context: JobContext, recorded: RecordedWinners, registry: DeviceRegistry
    ) -> None:
        self._context, self._recorded, self._registry = context, recorded, registry
        self._policy = policy_of(context.request)
        self._found: list[Winner] = []
        self._unrecorded: dict[str, set[TuningKey]] = {}
        self._unpinned: set[ResultKey] = set()
        self._unpinned_suites: set[str] = set()
        self._unsupported: set[Target] = set()

    def instructions(self, launch: Launch, device: Device) -> Iterable[object]:
        suite = self._context.suites.get(launch.target.suite)
        timed = self._context.job.exclusive or (suite is not None and suite.kind == "benchmark")
        cores = self._registry.nodes[device.node].inventory.cores
        # A launcher's ranks may have to launch a kernel together, so none waits for another.
        setup = TuningSetup(_card(device), cores, shares=not (timed or launch.launcher))
        if launch.autotune is Autotune.RECORDED:
            winners = self._recorded.for_worker(self._context.store, launch, device)[0]
            setup = setup._replace(winners=winners)
        elif launch.autotune is not self._policy:
            self._unpinned_suites.add(launch.target.suite)
        return [setup]

    def fingerprint(self, launch: Launch, device: Device) -> dict[str, str]:
        """Entries for the ``arguments`` of a fingerprint."""
        if launch.autotune is Autotune.RECORDED:
            digest = self._recorded.for_worker(self._context.store, launch, device)[1]
            return {POLICY.name: f"{launch.autotune} {digest}"}
        return {} if launch.autotune is Autotune.FULL else {POLICY.name: str(launch.autotune)}

    def take(self, launch: Launch, device: Device, record: object) -> None:
        if launch.check is Check.CONFIGS:
            return  # it makes the choices itself, and says what it could not reach
        if isinstance(record, Timed) and not launch.check:  # which distorts the timings
            winner = Winner(_card(device), launch.target.variant, *record.key, record.config)
            self._found.append(winner)
        elif isinstance(record, Unrecorded):
            self._unrecorded.setdefault(device.hardware, set()).add(record.key)
        elif isinstance(record, Unpinned):
            self._unpinned.add(ResultKey(launch.target, record.test))
        elif isinstance(record, Unsupported) and record.feature == "autotuner":
            self._unsupported.add(launch.target)
        elif isinstance(record, Unpinnable):
            message = (
                f"--autotune {self._policy} does not apply to {record.kernel}, whose autotuner "
                "has a cache of its own kind: its configs were timed"
            )
            self._context.tell(Incident(IncidentKind.NOTE, message))

    def labelled(self, result: Result) -> Result:
        """The result, with the policy that it ran under."""
        if self._policy is Autotune.FULL or result.reused is not None:
            return result
        if result.key in self._unpinned or result.target in self._unsupported:
            return result
        policy = policy_of(self._context.request, self._context.suites.get(result.suite))
        return dataclasses.replace(result, autotune=policy)

    def close(self) -> None:
        context = self._context
        if self._found and context.store and context.run_id is not None:
            from gpumatrix.store.winners import add_winners

            add_winners(context.store, context.run_id, self._found)
        for hardware, keys in sorted(self._unrecorded.items()):
            kernels = listed(sorted({key.kernel.name for key in keys}))
            message = (
                f"--autotune recorded had no winner for {count(len(keys), 'key')}, and took the "
                f"first config that fits: {kernels}. A run with --autotune full records winners"
            )
            context.tell(Incident(IncidentKind.NOTE, message, hardware=hardware))
        exempt = [f"suite {name}" for name in sorted(self._unpinned_suites)]
        if tests := len({(key.target.suite, key.test) for key in self._unpinned}):
            exempt.append(count(tests, "benchmark"))
        if exempt:
            message = (
                f"--autotune {self._policy} does not apply to benchmarks and commands, "
                f"so these ran under full: {listed(exempt)}"
            )
            context.tell(Incident(IncidentKind.NOTE, message))


def _card(device: Device) -> str:
    return device.name or device.hardware
