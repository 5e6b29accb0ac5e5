"""Runs benchmarks on two trees in turn, alone on one device, each time in a fresh process."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Collection, Iterator, Sequence

from gpumatrix.analysis.compare import summary
from gpumatrix.analysis.timing import head_goes_first
from gpumatrix.analysis.timing_rounds import Benchmark, Sample
from gpumatrix.engine import Job, Session
from gpumatrix.model import (
    Device,
    Incident,
    Outcome,
    Result,
    ResultKey,
    Verdict,
)
from gpumatrix.workflows.gate.base import by_target

_TIMED = (Outcome.PASSED, Outcome.FLAKY, Outcome.XPASSED)


def sample_of(result: Result) -> Sample:
    attempt = result.deciding
    if attempt is None or result.outcome not in _TIMED:
        return {}
    return {
        Benchmark(result.suite, result.test, m.name, result.variant): m
        for m in attempt.measurements
    }


def devices_for(session: Session, result: Result, gpus: int) -> list[Device]:
    """The device that has run ``result``, if it is still in use, and as many more as it needs."""
    alike = [device for device in session.devices if device.hardware == result.hardware]
    proven = result.deciding.device if result.deciding else None
    alike.sort(key=lambda device: device.id != proven)
    for first in alike:
        if len(siblings := [device for device in alike if device.node == first.node]) >= gpus:
            return siblings[:gpus]
    return []


class Sampler:
    def __init__(self, session: Session, devices: Sequence[Device], base: Job, head: Job) -> None:
        self._session, self._devices = session, devices
        self.hardware = devices[0].hardware
        self._sides = {"base": base, "head": head}
        #: Why a side last gave no time.
        self.failures: dict[ResultKey, str] = {}
        #: What kept a process from running at all.
        self.incidents: list[Incident] = []

    def rounds(
        self, wanted: Collection[Benchmark], budget: float
    ) -> Iterator[tuple[Sample, Sample]]:
        """Base's and head's times, until the caller has emptied ``wanted`` or time is up."""
        deadline, number = time.monotonic() + budget, 0
        while wanted and (number == 0 or time.monotonic() < deadline):
            order = ("head", "base") if head_goes_first(number) else ("base", "head")
            samples = {side: self._measure(side, wanted) for side in order}
            yield samples["base"], samples["head"]
            number += 1

    def _measure(self, side: str, wanted: Collection[Benchmark]) -> Sample:
        hardware = self.hardware
        job = dataclasses.replace(
            self._sides[side],
            only=by_target(each.on(hardware) for each in wanted),
            hardware=[hardware],
            devices=[device.id for device in self._devices],
            first=lambda key: key.test,  # a kernel's time depends on what ran before
            retries=0,
            fail_fast=False,
            exclusive=True,
            own_files=True,
        )
        results, incidents = self._session.probe(job)
        self.incidents += [each for each in incidents if each.effect is not Verdict.PASS]
        for result in results:
            if result.outcome not in _TIMED:
                reason = f"{result.outcome} on the {side}: {summary(result)}"
                self.failures[result.key] = reason
        return {key: taken for result in results for key, taken in sample_of(result).items()}
