"""What tests depended on, as workers observe it and as a run records it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpumatrix.compat import StrEnum
from gpumatrix.model.fingerprint import Fingerprint

#: The name of the code that runs when a file is imported.
MODULE_CODE = "<module>"


class InputKind(StrEnum):
    PROCESS = "process"  # stands above all that a whole process depends on, such as collection
    CODE = "code"  # Python code that ran
    KERNEL = "kernel"  # a Triton function that was launched, or that a launched one can call
    SOURCE = "source"  # a function whose text was read
    CONTENT = "content"  # a file that was read
    LIBRARY = "library"  # a native library that was loaded
    PRESENCE = "presence"  # a path that was looked for
    LISTING = "listing"  # a folder that was listed
    IMPORT = "import"  # a module that was looked for: in a package's folder, or on the path
    OUTSIDE = "outside"  # a path outside the project; the name tells its state
    UNSEEN = "unseen"  # something that cannot be observed; the name says what


class Input(NamedTuple):
    """One thing that a test can depend on. Paths are from the project's root."""

    kind: InputKind
    path: str = ""
    name: str = ""
    line: int = 0  # where the code began, in the recorded file


#: Inputs are known by their position in a list, and this one is always the first.
PROCESS = Input(InputKind.PROCESS)


class RecordInputs(NamedTuple):
    """The instruction to a worker to observe its tests."""

    name: str  # of the recording


class Observed(NamedTuple):
    """What a worker has seen since its last report, in its own numbering of the inputs."""

    worker: int
    new: tuple[Input, ...]  # these get the next numbers
    above: Mapping[int, int]  # as in ``Recording``, each as a set of bits
    test: str | None = None
    used: tuple[int, ...] = ()  # by that test


class Surroundings(NamedTuple):
    """What a node says of a target before any process of it has started."""

    fingerprint: Fingerprint | None = None  # its variables, interpreter and packages
    outside: Mapping[str, str] = {}  # the state of each path that was asked about


@dataclass
class Recording:
    """The inputs of one target's tests in one run."""

    name: str = ""
    inputs: list[Input] = field(default_factory=lambda: [PROCESS])
    #: For each input, the code that was running when it was used, by any test.
    above: list[set[int]] = field(default_factory=lambda: [set()])
    tests: dict[str, frozenset[int]] = field(default_factory=dict)
    #: All that was collected, with the group of each test that has one.
    collected: dict[str, str | None] = field(default_factory=dict)
    #: What the tests' ids are relative to.
    rootdir: str = "."
    #: For each file of the tree, the start of git's id for its content.
    files: dict[str, str] = field(default_factory=dict)
    #: The files that git ignores, and so a build may have made.
    ignored: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._numbers = {one: number for number, one in enumerate(self.inputs)}
        self._sets: dict[frozenset[int], frozenset[int]] = {}
        self._of_worker: dict[int, list[int]] = {}

    def observe(self, seen: Observed) -> None:
        """A worker's reports must come in order. A test that ran twice depends on both runs."""
        numbers = self._of_worker.setdefault(seen.worker, [])
        numbers += map(self._number, seen.new)
        for own, above in seen.above.items():
            self.above[numbers[own]].update(numbers[bit] for bit in _bits(above))
        if seen.test is not None:
            self._depend(seen.test, frozenset(numbers[own] for own in seen.used))

    def join(self, other: Recording) -> None:
        """Take in another part of the same run, such as a shard."""
        numbers = [self._number(one) for one in other.inputs]
        for number, above in zip(numbers, other.above, strict=True):
            self.above[number].update(numbers[each] for each in above)
        moved = {used: frozenset(numbers[n] for n in used) for used in set(other.tests.values())}
        for test, used in other.tests.items():
            self._depend(test, moved[used])
        self.collected |= other.collected
        self.ignored |= other.ignored
        for path, content in other.files.items():  # parts that disagree match no file
            self.files[path] = content if self.files.get(path, content) == content else "?"

    def _number(self, one: Input) -> int:
        if one not in self._numbers:
            self._numbers[one] = len(self.inputs)
            self.inputs.append(one)
            self.above.append(set())
        return self._numbers[one]

    def _depend(self, test: str, used: frozenset[int]) -> None:
        used |= self.tests.get(test, frozenset())
        self.tests[test] = self._sets.setdefault(used, used)


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
