"""Turns the scheduler's decisions into commands that a node can carry out."""

from __future__ import annotations

import dataclasses
import heapq
import uuid

from gpumatrix import defaults
from gpumatrix.engine.autotuning import policy_of
from gpumatrix.engine.device_registry import DeviceRegistry
from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.settings import JobSettings, Settings
from gpumatrix.matrix import Suite
from gpumatrix.model import DEFAULT_VARIANT, Device, Target
from gpumatrix.model import messages as m
from gpumatrix.scheduler.state import Begin, Form
from gpumatrix.text import file_of


class Launches:
    """Knows how the processes of each of a job's targets are started."""

    def __init__(
        self,
        request: Request,
        job: Job,
        settings: JobSettings,
        source: m.Source,
        registry: DeviceRegistry,
    ) -> None:
        self._registry = registry
        self._request, self._job, self._settings, self._source = request, job, settings, source
        self._uid = uuid.uuid4().hex
        self._numbers: dict[int, int] = {}
        self._free_numbers: list[int] = []
        #: How each live worker was started.
        self.of_worker: dict[int, m.Launch] = {}
        #: The most workers that can run at a time.
        self.slots = 0

    def start(self, begin: Begin, device: Device) -> m.Start:
        """Live workers have different numbers, since suites derive ports and names from them."""
        number = heapq.heappop(self._free_numbers) if self._free_numbers else len(self._numbers)
        self._numbers[begin.worker] = number
        files = begin.files
        if files is None and self._job.only is not None and self._job.own_files:
            # Running a few tests in many short processes must not import the whole suite.
            files = frozenset(file_of(test) for test in self._job.only[begin.target])
        if files is None and not begin.is_retry and begin.target in self._job.reuse:
            files = self._job.reuse[begin.target].files
        launch = self.of_target(begin.target, device)
        self.of_worker[begin.worker] = launch
        return m.Start(
            begin.worker,
            launch,
            begin.devices,
            begin.alone,
            files,
            begin.skip_files,
            number,
            max(self.slots, number + 1),
            1 if begin.alone else device.workers,
        )

    def of_target(self, target: Target, device: Device) -> m.Launch:
        """How a worker would be started there."""
        return self._launch(target, self._settings.of(target), device)

    def ended(self, worker: int) -> None:
        del self.of_worker[worker]
        heapq.heappush(self._free_numbers, self._numbers.pop(worker))

    def inspection(self, device: Device) -> m.Inspect:
        canary = self._registry.hardware_of(device).canary
        target = Target("canary", DEFAULT_VARIANT, device.hardware)
        launch = self._launch(target, self._settings.of_canary(target), device) if canary else None
        return m.Inspect(device.id, canary, launch)

    def _launch(self, target: Target, settings: Settings, device: Device) -> m.Launch:
        request, suite, build = self._request, settings.suite, settings.build
        facts = self._registry.facts_of(device).on(target)
        facts = dataclasses.replace(facts, packages=self._settings.packages)
        timeout = request.timeout or suite.timeout or defaults.TIMEOUT
        arguments = (*settings.args, *request.pytest_args, *suite.paths)
        collect_timeout = request.collect_timeout or max(timeout, defaults.LEAST_COLLECT_TIMEOUT)
        if check := settings.check:
            timeout, collect_timeout = timeout * check.slowdown, collect_timeout * 2
        return m.Launch(
            target,
            self._source._replace(build=build, apart=self._settings.is_apart(settings)),
            tuple(request.paths) if suite.command else arguments,
            settings.python,
            settings.env,
            suite.setup,
            facts,
            timeout,
            collect_timeout + timeout * bool(suite.command),  # it runs in order to collect
            None if suite.kind == "benchmark" else self._registry.threads_of(device),
            self._uid,
            policy_of(request, suite),
            secrets=settings.secrets,
            launcher=suite.launcher,
            command=suite.command,
            gpus=suite.gpus,
            artifacts=suite.artifacts,
            artifact_limit=min(request.artifact_bytes, defaults.ARTIFACT_BYTES_AT_ONCE),
            live=request.is_live,
            check=check,
        )


def form_of(suite: Suite, target: Target) -> Form | None:
    """None for plain pytest. A machine without a GPU is one device, which all ranks share."""
    if not (suite.launcher or suite.command):
        return None
    return Form(1 if target.hardware == "cpu" else suite.gpus, bool(suite.command))
