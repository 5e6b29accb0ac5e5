"""Which commit to try next: a state machine over a graph of commits, with no I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gpumatrix.model.bisections import Mark


class Search:
    """Narrows down the first bad commit.

    ``parents`` holds the commits in question, each after its parents; the last is known to be
    bad. Sets of commits are integers with one bit a commit, which keeps long histories cheap.
    """

    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        self._commits = list(parents)
        self._index = {commit: index for index, commit in enumerate(self._commits)}
        self._history: list[int] = []  # each commit with its ancestors
        for index, commit in enumerate(self._commits):
            history = 1 << index
            for parent in parents[commit]:
                if parent in self._index:
                    history |= self._history[self._index[parent]]
            self._history.append(history)
        self._bad = len(self._commits) - 1
        self._suspects = self._history[self._bad]
        self._skipped = 0

    @property
    def suspects(self) -> list[str]:
        """The commits that may be the first bad one, oldest first."""
        return [self._commits[index] for index in _members(self._suspects)]

    def next(self) -> str | None:
        """The most telling commit to try, or None when no trial can narrow the suspects."""
        untried = self._suspects & ~self._skipped & ~(1 << self._bad)
        skipped = [self._depth(index) for index in _members(self._suspects & self._skipped)]
        total = self._suspects.bit_count()

        def worth(index: int) -> tuple[int, int]:
            depth = self._depth(index)
            cleared = min(depth, total - depth)
            # Commits that do not build come in stretches, so keep away from the known ones.
            return min([cleared, *(abs(depth - other) for other in skipped)]), cleared

        best = max(_members(untried), key=worth, default=None)
        return None if best is None else self._commits[best]

    def record(self, commit: str, mark: Mark) -> None:
        index = self._index[commit]
        if mark is Mark.GOOD:
            self._suspects &= ~self._history[index]
        elif mark is Mark.BAD:
            self._suspects &= self._history[index]
            self._bad = index
        else:
            self._skipped |= 1 << index

    def _depth(self, index: int) -> int:
        return (self._history[index] & self._suspects).bit_count()


def _members(bits: int) -> Iterator[int]:
    return (index for index, bit in enumerate(reversed(f"{bits:b}")) if bit == "1")
