"""The variants ``memcheck`` and ``racecheck``, inside a process that compute-sanitizer watches.

The tool writes one log, a little later than things happen. So a kernel with a planted bug runs
before the first test and after each: its report proves that the tool still sees, and all that
stands before it in the log belongs to that test.
"""

from __future__ import annotations

import os
import sys
from time import monotonic, sleep
from typing import Any, NoReturn

import pytest

from gpumatrix.model.checks import Check, SanitizerLog
from gpumatrix.plugin.checks.base import CheckPlugin, Found
from gpumatrix.plugin.checks.planted_kernels import PlantedKernels
from gpumatrix.plugin.checks.sanitizer_reports import PLANTED, Reports
from gpumatrix.plugin.on_import import when_imported
from gpumatrix.plugin.records import Records

#: Seconds for which the log may stay silent before a planted bug counts as missed.
PATIENCE = 10.0
# Should the tool buffer its log, further reports push the awaited one out.
_REPEAT_AFTER = 0.1
_TIME = (monotonic, sleep)  # freezing time does not replace what a tuple holds


class Sanitizer(CheckPlugin):
    def __init__(self, check: Check, worker: int, records: Records, root: str) -> None:
        super().__init__(check, worker, records)
        log = records.instruction(SanitizerLog) or SanitizerLog(problem="the tool was not started")
        self._problem, self._output = log.problem, log.output
        self._log = None if log.problem else open(log.path, "rb")  # noqa: SIM115
        self._rest = b""  # of an unfinished line
        self._reports = Reports(root)
        self._kernels: PlantedKernels | None = None
        self._launched = 0
        when_imported("torch", self._skip_graphs)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if not (self._kernels or self._problem):
            self.tell_outside_tests(self._read_until_planted()[0])
        if self._problem:
            self.cannot_vouch(self._problem, self._output)
            pytest.skip(self._problem)

    def inspect(self) -> Found | None:
        if self._problem:
            return None
        found, trouble = self._read_until_planted()
        if self._problem or trouble:
            self.cannot_vouch(self._problem or f"compute-sanitizer says: {trouble}", self._output)
        return found

    def _read_until_planted(self) -> tuple[Found | None, str]:
        problem = ""
        try:
            self._kernels = self._kernels or PlantedKernels(self.check)
            if self._kernels.await_tests() and os.environ.get("TRITON_INTERPRET") != "1":
                self.report = self.report._replace(subject="its kernels")
            if not self._catches(self._kernels):
                problem = "compute-sanitizer missed its planted bug"
        except OSError as error:
            problem = f"its planted bug could not be run: {error}"
            _TIME[1](_REPEAT_AFTER)
            self._read()
        found, trouble = self._reports.take()
        if problem:
            self._problem = f"{problem} ({trouble.splitlines()[0]})" if trouble else problem
            self._output = trouble
        return found, trouble

    def _catches(self, kernels: PlantedKernels) -> bool:
        clock, pause = _TIME
        awaited, heard, launched = self._launched + 1, clock(), -_REPEAT_AFTER
        while self._reports.planted < awaited:
            if self._read():
                heard = clock()
            elif clock() > heard + PATIENCE:
                return False
            elif clock() > launched + _REPEAT_AFTER:
                self._launched += 1
                kernels.launch(f"{PLANTED}{self._launched}")
                launched = clock()
                heard = launched if self._launched == awaited else heard
            else:
                pause(0.002)
        return True

    def _read(self) -> bool:
        data = self._log.read(1 << 20) if self._log else b""
        *lines, self._rest = (self._rest + data).split(b"\n")
        self._reports.add(line.decode(errors="replace") for line in lines)
        return bool(data)

    def _skip_graphs(self) -> None:
        def skip(*args: object, **kwargs: object) -> NoReturn:
            pytest.skip(f"CUDA graphs need torch's caching allocator, which {self.check} turns off")

        cuda: Any = getattr(sys.modules["torch"], "cuda", None)
        if hasattr(cuda, "CUDAGraph"):
            cuda.graph.__enter__ = cuda.CUDAGraph.capture_begin = skip
