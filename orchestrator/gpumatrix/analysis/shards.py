"""Divides a target's tests among separate jobs, and proves afterwards that none was lost."""

from __future__ import annotations

import hashlib
import heapq
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumatrix.errors import UsageError
from gpumatrix.model import Target
from gpumatrix.model.messages import Planned
from gpumatrix.text import file_of

MOST_SHARDS = 1000
# A file or a function stays whole up to this part of a shard's load: its cases share kernels.
_PIECE = 1 / 10
_LEAST_MICROSECONDS = 1000  # what even a skipped test costs
_MODULUS = 1 << 62
_LEVELS: tuple[Callable[[str], str], ...] = (file_of, lambda test: test.partition("[")[0], str)


class Shard(NamedTuple):
    """Part ``number`` of ``total``, counted from 1."""

    number: int = 1
    total: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Shard:
        if text is None:
            return cls()
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not (found and (shard := cls(int(found[1]), int(found[2]))).is_valid):
            hint = f"shards count from 1, as in 1/2 and 2/2; there may be {MOST_SHARDS:,}"
            raise UsageError(f"--shard: {text[:40]!r} is not I/N with I from 1 to N", hint)
        return shard

    @property
    def is_valid(self) -> bool:
        return 1 <= self.number <= self.total <= MOST_SHARDS

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


class Checksum(NamedTuple):
    """Stands for a set of tests. Those of parts add up to the whole's if each test is in one."""

    tests: int = 0
    digest: int = 0

    @classmethod
    def of(cls, tests: Iterable[str]) -> Checksum:
        return cls.total(cls(1, _hash(test)) for test in tests)

    @classmethod
    def total(cls, parts: Iterable[Checksum]) -> Checksum:
        tests = digest = 0
        for part in parts:
            tests, digest = tests + part.tests, digest + part.digest
        return cls(tests, digest % _MODULUS)


def first_shard(target: Target, total: int) -> int:
    """The shard that gets a target's longest piece, so that small targets spread over the jobs."""
    return _hash(f"{target.suite}\0{target.variant}") % total + 1


def divide(
    tests: Sequence[Planned], durations: Mapping[str, float], total: int, first: int = 1
) -> dict[str, int]:
    """The number of each test's shard. The order of ``tests`` makes no difference.

    The longest piece goes to the shard with the least so far. A group is never divided, and a
    test without a duration counts as the median of the others.
    """
    known = {t.id: round(durations[t.id] * 1e6) for t in tests if t.id in durations}
    guess = statistics.median_low(known.values()) if known else 0
    weights = {t.id: max(known.get(t.id, guess), _LEAST_MICROSECONDS) for t in tests}
    groups = defaultdict(list)
    for test in tests:
        groups[test.group].append(test.id)
    largest = sum(weights.values()) / total * _PIECE
    pieces = [*_pieces(groups.pop(None, []), weights, largest), *groups.values()]
    loads, shards = [(0, turn) for turn in range(total)], {}
    for weight, _, piece in sorted((-sum(weights[t] for t in p), min(p), p) for p in pieces):
        load, turn = loads[0]
        heapq.heapreplace(loads, (load - weight, turn))
        shards.update(dict.fromkeys(piece, (turn + first - 1) % total + 1))
    return shards


def _pieces(
    tests: list[str], weights: Mapping[str, int], largest: float, level: int = 0
) -> Iterator[list[str]]:
    alike = defaultdict(list)
    for test in tests:
        alike[_LEVELS[level](test)].append(test)
    for piece in alike.values():
        if len(piece) == 1 or sum(weights[test] for test in piece) <= largest:
            yield piece
        else:
            yield from _pieces(piece, weights, largest, level + 1)


def _hash(text: str) -> int:
    data = text.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
