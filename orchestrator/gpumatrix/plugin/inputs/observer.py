"""All of one process's hooks for seeing inputs, with what they have seen."""

from __future__ import annotations

import subprocess  # noqa: F401 - it binds what is about to be wrapped

from gpumatrix.plugin.inputs.accesses import Accesses
from gpumatrix.plugin.inputs.calls import Calls
from gpumatrix.plugin.inputs.origins import Origins
from gpumatrix.plugin.inputs.trace import Trace


class Observer:
    """Observes from its making on. A fork goes on from what its parent has seen.

    Until ``follow_calls``, code counts by whole files and for the whole process. That is much
    faster, and is enough while only libraries are imported.
    """

    def __init__(self, root: str) -> None:
        self.trace = Trace(Origins(root))
        self.calls, self.accesses = Calls(self.trace), Accesses(self.trace)
        self.accesses.start()

    def follow_calls(self) -> None:
        self.accesses.leave_code_to_calls()
        self.calls.start()

    def stop(self) -> None:
        self.calls.stop()
        self.accesses.stop()
