"""What identifies a cell of the matrix, and a result in it."""

from __future__ import annotations

from typing import NamedTuple

#: The one variant of a matrix that defines none.
DEFAULT_VARIANT = "default"
#: In place of a test: the result of a suite's command that went wrong as a whole.
COMMAND = "(command)"
#: In place of a test: what a gate's finding is about when pytest fails beside its tests.
SESSION = "(pytest session)"


class Target(NamedTuple):
    """One cell of the matrix: a suite, in one variant, on one kind of hardware.

    A target is collected once and has its own queue of tests, its own counts and its own metrics.
    """

    suite: str
    variant: str
    hardware: str

    @property
    def place(self) -> str:
        """Where the suite runs, for a reader: "H100", or "H100 (nightly)"."""
        named = self.variant != DEFAULT_VARIANT
        return f"{self.hardware} ({self.variant})" if named else self.hardware

    def __str__(self) -> str:
        return f"suite {self.suite} on {self.place}"


class ResultKey(NamedTuple):
    """One planned result. A run has at most one result for each key."""

    target: Target
    test: str  # a pytest node id; a file's path where the file could not be collected


class BenchmarkKey(NamedTuple):
    """One timed function: what a speed series follows, and what a gate compares."""

    result: ResultKey
    name: str = ""  # tells apart several measurements of one test
