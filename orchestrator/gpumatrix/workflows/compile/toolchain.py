"""Asks a Python that has Triton about a tree's kernels. This process never imports Triton."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpumatrix.analysis.compiled.cases import Case
from gpumatrix.analysis.compiled.judging import Compiled, summarise
from gpumatrix.devices.discovery import MASK_VARIABLES
from gpumatrix.errors import GpumatrixError
from gpumatrix.model.compiled import Card, Choices, CompileChoices, ReadSources, Sources
from gpumatrix.node.agent.caches import cache_folder
from gpumatrix.node.process.reaper import python_command
from gpumatrix.text import clean

# With any of these, Triton would compile something else than the card's kernel, or nothing.
_LEFT_OUT = (
    *("TRITON_INTERPRET", "TRITON_OVERRIDE_ARCH", "TRITON_KERNEL_OVERRIDE"),
    *("TRITON_CACHE_MANAGER", "TRITON_ALWAYS_COMPILE", "TRITON_STORE_BINARY_ONLY"),
)


@dataclass(frozen=True)
class Toolchain:
    """Raises ``GpumatrixError`` if ``python`` cannot be started, or has no Triton that will do."""

    python: str | None
    root: Path

    def read(self, functions: Iterable[str], files: Iterable[str]) -> Sources:
        sources: Sources = self._ask(ReadSources(tuple(dict.fromkeys(functions)), tuple(files)))
        return sources

    def compile(self, work: Sequence[tuple[Card, Case]], every_config: bool) -> list[Compiled]:
        if not work:
            return []
        choices = (Choices(card, (*map(case.specialisation, case.configs),)) for card, case in work)
        cache = str(cache_folder(os.environ))
        answers = self._ask(CompileChoices(tuple(choices), every_config, cache))
        return [summarise(*pair, builds) for pair, builds in zip(work, answers, strict=True)]

    def _ask(self, question: object) -> Any:
        python = self.python or sys.executable
        hint = (
            "compiling needs a Python with the project's Triton; `gpumatrix compile` has --python"
        )
        with tempfile.TemporaryDirectory(prefix="gpumatrix-", ignore_cleanup_errors=True) as folder:
            file = Path(folder, "question")
            file.write_bytes(pickle.dumps(question))
            env = {name: value for name, value in os.environ.items() if name not in _LEFT_OUT}
            env |= dict.fromkeys(MASK_VARIABLES, "") | {"TRITON_CACHE_DIR": f"{folder}/triton"}
            try:
                done = subprocess.run(
                    [*python_command("gpumatrix.node.worker.cross_compiler", python), str(file)],
                    cwd=self.root,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                )
            except OSError as error:
                raise GpumatrixError(f"cannot start {python}: {error.strerror}", hint) from None
            if done.returncode:
                words = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
                raise GpumatrixError(f"{python} cannot compile kernels: {clean(words, 500)}", hint)
            return pickle.loads(file.read_bytes())
