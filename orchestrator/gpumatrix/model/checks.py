"""The built-in variants that look for hidden kernel bugs, and what their workers report."""

from __future__ import annotations

from typing import NamedTuple

from gpumatrix.compat import StrEnum

#: The property of an attempt that says what its check looked at.
CHECKED_PROPERTY = "gpumatrix.checked"


class Check(StrEnum):
    """What a built-in variant of the same name does to the tests."""

    POISON = "poison"
    MEMCHECK = "memcheck"
    RACECHECK = "racecheck"
    CONFIGS = "configs"

    @property
    def uses_sanitizer(self) -> bool:
        return self in (Check.MEMCHECK, Check.RACECHECK)

    @property
    def slowdown(self) -> int:
        """Time limits are so many times as long."""
        return {Check.POISON: 2, Check.MEMCHECK: 5}.get(self, 20)


CHECK_NAMES = frozenset(check.value for check in Check)


class KernelBugError(AssertionError):
    """A check has seen a kernel do wrong. Once is proof enough, so the test is not retried."""

    __module__ = "builtins"  # so pytest prints its name alone


class Checked(NamedTuple):
    """From a worker, after each test. Without one, the test does not count as run."""

    worker: int
    subject: str = ""  # such as "3 allocations"; empty if the test gave the check nothing
    problem: str = ""  # why the check cannot vouch for the test
    log: str = ""
    covered: frozenset[str] = frozenset()  # kernels of which every config has run
    uncovered: frozenset[str] = frozenset()


class FoundOutsideTests(NamedTuple):
    """From a worker: a kernel did wrong while test files were imported."""

    message: str
    log: str


class SanitizerLog(NamedTuple):
    """To a worker: where the compute-sanitizer around it writes, or why there is none."""

    path: str = ""
    problem: str = ""
    output: str = ""
