"""Kernels that are compiled for a GPU and never run: the questions, and the answers."""

from __future__ import annotations

from typing import NamedTuple

from gpumatrix.compat import StrEnum
from gpumatrix.model.compiling import Specialisation

#: Stands in every output of such results.
LABEL = "compiled, not run"

#: An autotuner's config: its constants and its options, sorted by name.
Config = tuple[tuple[str, int | str | None], ...]
#: The options that each of Triton's configs sets, with the values that it has unless told.
CONFIG_DEFAULTS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}


class Card(NamedTuple):
    """Hardware, as far as compiling for it needs to know."""

    name: str
    arch: str
    shared_memory: int  # the bytes that one block can have


class Definition(NamedTuple):
    """A function in a tree."""

    file: str
    name: str


class KernelSource(NamedTuple):
    """What one tree says of a recorded kernel. The digests are for comparing two trees."""

    problem: str = ""  # why it cannot be rebuilt from this tree
    is_gone: bool = False  # its file has no such function
    content: str = ""  # digest of all that the compiler reads
    functions: tuple[Definition, ...] = ()  # the kernel and all that it calls
    is_tuned: bool = False
    tuned_names: frozenset[str] = frozenset()  # the parameters that its configs set
    configs: tuple[Config, ...] | None = None  # None if only running the project would tell
    is_pruned: bool = False  # each launch chooses among them
    tuning: str = ""  # digest of the code that makes the configs
    launching: str = ""  # digest of the code that gives it its arguments
    computed: str = ""  # digest of the code behind those globals which come from the record


class Status(StrEnum):
    """How far a kernel gets on a card, the best first."""

    FITS = "fits"
    NOT_CHECKED = "not_checked"
    TOO_LARGE = "too_large"
    DOES_NOT_COMPILE = "does_not_compile"


class Build(NamedTuple):
    """One config of one specialisation, compiled for one card."""

    status: Status
    problem: str = ""
    ends_tuning: bool = False  # an autotuner does not go on to the next config after this error
    shared_memory: int | None = None  # bytes
    registers: int | None = None  # of a thread; on AMD, the vector registers
    spills: int | None = None  # bytes of a thread
    matrix_instructions: bool | None = None  # None for a kernel without a matrix product
    instructions: int | None = None  # of PTX, or of AMD's assembly
    translated: tuple[str, ...] = ()  # how it differs from what the recording card compiled
    cached: bool = False


class Choices(NamedTuple):
    """The configs of one specialisation, to be compiled in this order until one fits."""

    card: Card
    configs: tuple[Specialisation, ...]


class ReadSources(NamedTuple):
    """Asks for ``Sources``."""

    functions: tuple[str, ...]  # of records
    files: tuple[str, ...]


class Sources(NamedTuple):
    """The answer to ``ReadSources``."""

    triton: str  # its version
    kernels: dict[str, KernelSource]  # by the record's functions
    definitions: dict[Definition, str]  # a digest for each Triton function of the files


class CompileChoices(NamedTuple):
    """Asks for a list of ``Build`` for each of ``choices``, as far as it had to go."""

    choices: tuple[Choices, ...]
    every_config: bool
    cache: str  # the node's cache folder
