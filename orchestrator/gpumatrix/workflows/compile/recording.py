"""The recorded kernels of a store, and the cards that they are to be compiled for."""

from __future__ import annotations

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gpumatrix.analysis.compiled.cases import Recorded, kernel_of
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix
from gpumatrix.model import Target
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.compiled import Card
from gpumatrix.model.compiling import Specialisation, TargetUses
from gpumatrix.model.kernels import KernelId
from gpumatrix.store import Store, specialisations
from gpumatrix.text import choices_hint


def cards_of(matrix: Matrix, names: Iterable[str], option: str) -> list[Card]:
    """Each name is of the matrix's hardware, or is the architecture of some."""
    gpus = {name: each for name, each in matrix.hardware.items() if name != "cpu"}
    cards = []
    for text in names:
        by_arch = (name for name, each in gpus.items() if each.arch == text.lower())
        name = matrix.hardware_name(text) or next(by_arch, "")
        if name not in gpus:
            raise UsageError(f"{option}: no GPU is called {text!r}", choices_hint(text, gpus))
        if gpus[name].vendor not in (None, "nvidia", "amd"):
            raise UsageError(f"{option}: cannot compile for {name}, only for NVIDIA and AMD GPUs")
        arch, shared = gpus[name].arch or "", gpus[name].shared_memory_kib
        if not (shared and re.fullmatch(r"sm_\d+|gfx\w+", arch)):
            hint = f"give `hardware.{name}` an `arch`, such as sm_80, and its `shared_memory_kib`"
            raise UsageError(f"{option}: the matrix says too little of {name} to compile", hint)
        cards.append(Card(name, arch, shared << 10))
    return list(dict.fromkeys(cards))


class Recording:
    """What some records say that each test launches. Real devices' outrank simulated ones'."""

    def __init__(self, store: Store, records: Sequence[TargetUses]) -> None:
        real = [record for record in records if not record.simulated]
        self.simulated = bool(records and not real)
        latest: dict[tuple[Target, str], TargetUses] = {}
        for record in sorted(real or records, key=lambda record: record.recorded):
            # The newest knows today's arguments. An older one adds only configs, if they agree.
            known = latest.get((record.target, record.used.test))
            if not (known and known.autotune is Autotune.FULL and _covers(known, record)):
                latest[record.target, record.used.test] = record
        self._records = list(latest.values())
        uses = [use for record in self._records for use in record.used.uses]
        self._texts = specialisations.texts(store, {d for use in uses for d in use[:2]})
        self.hardware = sorted({record.target.hardware for record in self._records})

    def for_card(self, card: Card, matrix: Matrix) -> list[Recorded]:
        """A test's record from that very card stands alone. Suites that never run there are out."""
        by_test: dict[tuple[str, str], list[TargetUses]] = defaultdict(list)
        for record in self._records:
            suite = matrix.suites.get(record.target.suite)
            if not (suite and suite.hardware and card.name not in suite.hardware):
                by_test[record.target.suite, record.used.test].append(record)
        texts = self._texts
        return [
            Recorded(
                Specialisation(texts[use.functions], texts[use.arguments], use.variables),
                record.used.test,
                use.policies,
                record.autotune,
            )
            for records in by_test.values()
            for record in [r for r in records if r.target.hardware == card.name] or records
            for use in record.used.uses
            if use.functions in texts and use.arguments in texts
        ]

    @property
    def kernels(self) -> set[KernelId]:
        digests = {use.functions for record in self._records for use in record.used.uses}
        return {kernel_of(self._texts[digest]) for digest in digests & self._texts.keys()}

    def python(self, matrix: Matrix, root: Path) -> str | None:
        """The interpreter that the matrix gives the recorded tests, if this machine has it."""
        for _, variant, hardware in sorted({record.target for record in self._records}):
            for entry in (matrix.variants.get(variant), matrix.hardware.get(hardware)):
                if entry and entry.python:
                    path = str(root / Path(entry.python).expanduser())
                    if found := shutil.which(path if "/" in entry.python else entry.python):
                        return found
        return None


def recorded_at(store: Store, is_wanted: Callable[[str], bool]) -> list[TargetUses]:
    """The records that were made from some commits, with no uncommitted change."""
    runs = map(store.run, specialisations.recording_runs(store))
    clean = (run for run in runs if run.commit and not run.dirty and is_wanted(run.commit))
    return [record for run in clean for record in specialisations.uses_of_run(store, run.id)]


def _covers(full: TargetUses, later: TargetUses) -> bool:
    return {use[:3] for use in later.used.uses} <= {use[:3] for use in full.used.uses}
