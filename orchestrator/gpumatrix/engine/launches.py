"""Turns the scheduler's decisions into commands that a node can carry out."""

from __future__ import annotations

import heapq
import uuid
from collections.abc import Mapping

from gpumatrix import messages as m
from gpumatrix.engine.request import DEFAULT_TIMEOUT, Job, Request
from gpumatrix.engine.roster import Member
from gpumatrix.matrix import Suite
from gpumatrix.schedule.state import Begin
from gpumatrix.text import file_of

# Importing torch from a cold disk takes longer than a short --timeout allows a test.
_LEAST_COLLECT_TIMEOUT = 30.0


class Launches:
    def __init__(
        self, request: Request, job: Job, suites: Mapping[str, Suite], source: m.Source
    ) -> None:
        self._request, self._job, self._suites, self._source = request, job, suites, source
        self._uid = uuid.uuid4().hex
        self._numbers: dict[int, int] = {}
        self._free_numbers: list[int] = []
        #: The most workers that can run at a time.
        self.slots = 0

    def start(self, begin: Begin, member: Member) -> m.Start:
        """Live workers have different numbers, since suites derive ports and names from them."""
        number = heapq.heappop(self._free_numbers) if self._free_numbers else len(self._numbers)
        self._numbers[begin.worker] = number
        files = begin.files
        if files is None and self._job.only is not None and self._job.exclusive:
            # Timing a few benchmarks in many short processes must not import the whole suite.
            files = frozenset(file_of(test) for test in self._job.only[begin.lane])
        return m.Start(
            begin.worker,
            self._launch(self._suites[begin.lane.suite], member),
            begin.devices,
            begin.alone,
            files,
            begin.skip_files,
            number,
            max(self.slots, number + 1),
            1 if begin.alone else member.slots,
        )

    def ended(self, worker: int) -> None:
        heapq.heappush(self._free_numbers, self._numbers.pop(worker))

    def inspection(self, member: Member) -> m.Inspect:
        canary = member.hardware.canary
        launch = self._launch(Suite("canary"), member) if canary else None
        return m.Inspect(member.device.id, canary, launch)

    def _launch(self, suite: Suite, member: Member) -> m.Launch:
        request = self._request
        timeout = request.timeout or suite.timeout or DEFAULT_TIMEOUT
        return m.Launch(
            suite.name,
            self._source,
            (*suite.args, *request.pytest_args, *suite.paths),
            member.hardware.python,
            {**member.hardware.env, **suite.env},
            suite.setup,
            member.facts,
            timeout,
            request.collect_timeout or max(timeout, _LEAST_COLLECT_TIMEOUT),
            None if suite.kind == "benchmark" else member.threads,
            self._uid,
        )
