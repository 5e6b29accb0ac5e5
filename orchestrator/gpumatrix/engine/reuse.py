"""What a job takes from an earlier run for one target, in place of running it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpumatrix.model import Result
from gpumatrix.model.messages import Collected, Planned
from gpumatrix.text import file_of


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """The results that still stand, and why the others do not."""

    #: By test. Each names the run that it comes from.
    standing: Mapping[str, Result] = field(default_factory=dict)
    why: Mapping[str, str] = field(default_factory=dict)
    #: Why a test that is in neither runs.
    otherwise: str = "it is new"
    #: What collecting would give, where that is certain.
    collected: Collected | None = None
    #: The files that workers collect, where the others cannot matter.
    files: frozenset[str] | None = None

    @property
    def to_run(self) -> list[str]:
        """The recorded tests that must run. New ones are not known yet."""
        return [test for test in self.why if "::" in test]

    @property
    def is_whole(self) -> bool:
        """Whether the target needs no process, and so no device."""
        return self.collected is not None and not self.why

    def completed(self, collected: Collected) -> Collected:
        """With the tests of the files that the workers have left out."""
        if self.collected is None or self.files is None:
            return collected
        others = [test for test in self.collected.tests if file_of(test.id) not in self.files]
        return collected._replace(tests=[*collected.tests, *others])

    def results_for(self, tests: Sequence[Planned]) -> dict[str, Result]:
        """The tests of a group may rely on each other, so they are reused only together."""
        running = {test.group for test in tests if test.id not in self.standing} - {None}
        return {
            test.id: self.standing[test.id]
            for test in tests
            if test.id in self.standing and test.group not in running
        }


def reused(result: Result, run_id: int) -> Result:
    """It was not attempted, and took no time."""
    return dataclasses.replace(result, reused=run_id, duration=0.0, attempts=())
