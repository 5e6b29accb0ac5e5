"""How a test went wrong, in a form that can be compared between attempts, trees and tests."""

from __future__ import annotations

import json
import math
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple

from gpumatrix.compat import StrEnum
from gpumatrix.model.masking import ErrorSize, mask
from gpumatrix.model.outcomes import BAD_OUTCOMES, Outcome
from gpumatrix.text import clean

_LONGEST_MESSAGE = 100_000
_LONGEST_TEXT = 2_000
_LONGEST_CAUSE = 300
_MOST_NUMBERS = 200
_MOST_PARTS = 50
_OUT_OF_MEMORY = (
    r"(?i)out[ _]?of[ _]?memory|_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation|RESOURCE_EXHAUSTED"
)


class FailureKind(StrEnum):
    """The sorts of failure that gpumatrix treats differently."""

    EXCEPTION = "exception"
    ASSERTION = "assertion"
    IMPORT = "import"
    OUT_OF_MEMORY = "out_of_memory"
    STRICT_XPASS = "strict_xpass"  # it passed, against its own strict xfail mark
    CRASH = "crash"
    TIMEOUT = "timeout"


_KIND_OF_TYPE = {
    "AssertionError": FailureKind.ASSERTION,
    "Failed": FailureKind.ASSERTION,
    "ImportError": FailureKind.IMPORT,
    "ModuleNotFoundError": FailureKind.IMPORT,
    "crashed": FailureKind.CRASH,
    "[XPASS(strict)]": FailureKind.STRICT_XPASS,
}
_KIND_OF_OUTCOME = {Outcome.CRASHED: FailureKind.CRASH, Outcome.TIMEOUT: FailureKind.TIMEOUT}


class Frame(NamedTuple):
    """A statement of the project, named so that it can move and be reformatted."""

    function: str
    statement: str = ""
    occurrence: int = 0  # so many identical statements come before it in the function


@dataclass(frozen=True, slots=True)
class FailureSignature:
    """A failure without its incidental parts: addresses, folders, line numbers, temporary names.

    It is made where the failure happens. Equal signatures are the same failure, and
    ``analysis.same_failure`` says when unequal ones are. ``cause`` groups different tests.
    """

    kind: FailureKind
    type: str  # the exception's name; empty where there was none
    place: tuple[Frame, ...] = ()  # from the test inwards; empty where it is not known
    text: str = ""  # the whole message, masked
    numbers: tuple[str, ...] = ()  # those that were masked
    size: ErrorSize | None = None
    #: What else went wrong: chained and grouped exceptions, further subtests, the teardown.
    others: tuple[FailureSignature, ...] = ()

    @classmethod
    def of(
        cls,
        type: str,
        message: str,
        place: Sequence[Frame] = (),
        folders: Sequence[str] = (),
        kind: FailureKind | None = None,
    ) -> FailureSignature:
        """``message`` comes without its type. ``folders`` are masked in it."""
        if kind not in _KIND_OF_OUTCOME.values() and re.search(_OUT_OF_MEMORY, message):
            kind = FailureKind.OUT_OF_MEMORY
        kind = kind or _KIND_OF_TYPE.get(type, FailureKind.EXCEPTION)
        for_text = [clean(folder, _LONGEST_MESSAGE) for folder in folders]
        text, numbers, size = mask(clean(message, _LONGEST_MESSAGE), [*folders, *for_text])
        if kind in (FailureKind.OUT_OF_MEMORY, FailureKind.TIMEOUT):
            numbers = ()  # they tell of the machine and the settings
        if len(numbers) > _MOST_NUMBERS:
            largest = max(abs(float(number)) for number in numbers[_MOST_NUMBERS:])
            numbers = (*numbers[:_MOST_NUMBERS], f"{largest:e}")
        return cls(kind, type, tuple(place), shortened(text, _LONGEST_TEXT), numbers, size)

    @classmethod
    def from_message(
        cls, outcome: Outcome, message: str, folders: Sequence[str] = ()
    ) -> FailureSignature:
        """For a failure of which only its "Type: message" is known, as in an old store."""
        named = re.match(r"([\w.]+)(?::\s|:?$)|(\[XPASS\(strict\)\])", message)
        name, rest = (named[1] or named[2], message[named.end() :]) if named else ("", message)
        return cls.of(name, rest, (), folders, _KIND_OF_OUTCOME.get(outcome))

    @property
    def parts(self) -> tuple[FailureSignature, ...]:
        """Itself and its ``others``, each of them alone."""
        return (replace(self, others=()), *self.others)

    def with_others(self, others: Iterable[FailureSignature]) -> FailureSignature:
        """This failure, and those too. Of very many, the last count by a checksum."""
        parts = [*self.others, *(part for other in others for part in other.parts)]
        if rest := parts[_MOST_PARTS:]:
            text = shortened(repr([(part.type, part.place, part.text) for part in rest]), 0)
            parts[_MOST_PARTS:] = [FailureSignature(FailureKind.EXCEPTION, "", (), text)]
        return replace(self, others=tuple(parts))

    @property
    def cause(self) -> str:
        """Equal for tests that go wrong for one reason, whatever their numbers.

        An exception's words say what happened. An assertion, a crash and a timeout are also
        told apart by the innermost statement of the project.
        """
        words = shortened(": ".join(filter(None, [self.type, self.text])), _LONGEST_CAUSE)
        if self.place and self.kind is FailureKind.ASSERTION:
            return f"{words} at {self.place[-1].statement}"
        if self.place and self.kind in _KIND_OF_OUTCOME.values():
            return f"{words} in {': '.join(filter(None, self.place[-1][:2]))}"
        return words

    def repeats(self, other: FailureSignature) -> bool:
        """Whether nothing but a little of the error's size differs, so that one attempt tells."""
        sizes = zip(self.size or (), other.size or (), strict=False)
        near = all(math.isclose(a or 0, b or 0, rel_tol=0.5) for a, b in list(sizes)[:3])
        return near and replace(self, size=None) == replace(other, size=None)

    def to_json(self) -> str:
        return json.dumps(astuple(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> FailureSignature:
        def build(values: Any) -> FailureSignature:
            kind, name, place, words, numbers, size, others = values
            frames = tuple(Frame(*frame) for frame in place)
            rest = (tuple(numbers), size and ErrorSize(*size), tuple(map(build, others)))
            return cls(FailureKind(kind), name, frames, words, *rest)

        return build(json.loads(text))


def cause_of(outcome: Outcome, failure: FailureSignature | None) -> str:
    """What a result with this outcome is grouped by. Empty unless it went wrong."""
    return f"{outcome}: {failure.cause}" if failure and outcome in BAD_OUTCOMES else ""


def shortened(text: str, limit: int) -> str:
    """Its start, and a checksum by which the rest still counts."""
    if len(text) <= limit:
        return text
    return f"{text[:limit]}...{zlib.crc32(text[limit:].encode(errors='replace')):08x}"
