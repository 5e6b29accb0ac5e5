"""How a run tells its caller how far it is."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from gpumatrix.model import Incident, Outcome, Result

Counts = Mapping[str, Mapping[Outcome, int]]


class Progress:
    """Shows nothing. A subclass is updated several times a second, and must not block."""

    @contextlib.contextmanager
    def shown(self, simulated: bool, incidents: Sequence[Incident]) -> Iterator[None]:
        yield

    def update(
        self,
        planned: Mapping[str, int],
        counts: Counts,
        failing: Sequence[Result],
        waiting: Mapping[str, str],
    ) -> None:
        """All but ``failing``, which holds what is new, are by hardware."""

    def printed(self, text: str) -> None:
        """A piece of what the tests print, if pytest's arguments hold ``-s``."""
