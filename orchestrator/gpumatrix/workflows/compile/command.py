"""``gpumatrix compile`` from its arguments to its report."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from gpumatrix.analysis.compiled.cases import Recorded
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.matrix import Matrix
from gpumatrix.model.compiled import Card
from gpumatrix.store import Store, specialisations
from gpumatrix.text import choices_hint
from gpumatrix.workflows.compile.check import CompileReport, Side, advise, find, python_files
from gpumatrix.workflows.compile.recording import Recording, cards_of, recorded_at
from gpumatrix.workflows.compile.toolchain import Toolchain
from gpumatrix.workflows.gate.repository import Repository


@dataclass(frozen=True, kw_only=True)
class CompileRequest:
    """The arguments of ``gpumatrix compile``."""

    root: Path
    matrix: Matrix
    hardware: Sequence[str]
    base: str | None = None
    kernels: Sequence[str] = ()  # patterns of names, with or without their modules
    everything: bool = False
    python: str | None = None


def compile_recorded(
    request: CompileRequest, store: Store, say: Callable[[str], None] = lambda line: None
) -> CompileReport:
    root, matrix = request.root.resolve(), request.matrix
    cards = cards_of(matrix, request.hardware, "--hardware")
    if not cards:
        raise UsageError("--hardware: no name is given", "such as --hardware L4,B200,MI300")
    if request.base is not None and request.kernels:
        raise UsageError("--kernel cannot narrow --base, which checks all that has changed")
    recording = Recording(store, specialisations.all_uses(store))
    records = {card: recording.for_card(card, matrix) for card in cards}
    if missing := [card.name for card in cards if not records[card]]:
        raise GpumatrixError(
            f"store {store.location} has no recorded kernel of a suite for {missing[0]}",
            "`gpumatrix run` on any GPU records them, and `gpumatrix merge` reads a bundle's",
        )
    python = request.python or recording.python(matrix, root)
    python = os.path.abspath(python) if python and os.sep in python else python
    if request.base is None:
        head = Side(Toolchain(python, root), _named(records, request.kernels))
        report = advise(head, request.everything, say)
    else:
        repository = Repository.around(root)
        commit = repository.merge_base(request.base)
        changed = python_files(os.path.relpath(p, root) for p in repository.changed_files(commit))
        now = repository.resolve("HEAD", "the checkout")
        is_clean = not any(path.suffix == ".py" for path in repository.changed_files(now))
        fresh = Recording(store, recorded_at(store, now.__eq__) if is_clean else []).kernels
        with tempfile.TemporaryDirectory(prefix="gpumatrix-", ignore_cleanup_errors=True) as top:
            repository.export(commit, Path(top))
            old_root = Path(top).resolve() / root.relative_to(repository.top)
            old_root.mkdir(parents=True, exist_ok=True)
            head, base = (Side(Toolchain(python, r), records, changed) for r in (root, old_root))
            report = find(head, base, commit, everything=request.everything, fresh=fresh, say=say)
    if all(source.is_gone for source in head.sources.values()):
        raise UsageError(
            f"{root} has none of the recorded kernels: {next(iter(head.sources.values())).problem}",
            "run this in the folder in which `gpumatrix run` ran",
        )
    report.recorded_on, report.simulated = recording.hardware, recording.simulated
    return report


def _named(
    records: dict[Card, list[Recorded]], patterns: Sequence[str]
) -> dict[Card, list[Recorded]]:
    if not patterns:
        return records
    versions = {r.specialisation.functions: r for each in records.values() for r in each}
    kernels = {functions: record.kernel for functions, record in versions.items()}
    kept = set()
    for pattern in patterns:
        found = {
            functions
            for functions, kernel in kernels.items()
            if fnmatchcase(kernel.name, pattern) or fnmatchcase(str(kernel), pattern)
        }
        if not found:
            hint = choices_hint(pattern, sorted({kernel.name for kernel in kernels.values()}))
            raise UsageError(f"--kernel: no recorded kernel is called {pattern!r}", hint)
        kept |= found
    return {
        card: [record for record in each if record.specialisation.functions in kept]
        for card, each in records.items()
    }
