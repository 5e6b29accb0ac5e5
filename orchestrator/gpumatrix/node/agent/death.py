"""The signature of a pytest process that crashed, or ran out of time."""

from __future__ import annotations

import linecache
from collections.abc import Sequence

from gpumatrix.model.failure import FailureKind, FailureSignature, Frame
from gpumatrix.model.messages import End, Exited
from gpumatrix.plugin.places import place_of, stack_in_dump


def signature_of_death(exited: Exited, output: str, roots: Sequence[str]) -> FailureSignature:
    """From how it ended, and the stack dump in its ``output``. ``roots`` hold the project."""
    timeout = exited.end is End.TIMEOUT
    place = place_of(stack_in_dump(output, main_thread=timeout), roots, running=timeout)
    linecache.clearcache()  # an agent outlives the tree that it has just read
    if not place and exited.subject:  # os._exit and SIGKILL leave no stack
        place = (Frame(exited.subject.partition("[")[0]),)
    kind = FailureKind.TIMEOUT if timeout else FailureKind.CRASH
    return FailureSignature.of("", exited.message, place, roots, kind)
