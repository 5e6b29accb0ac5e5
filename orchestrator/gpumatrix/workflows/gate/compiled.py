"""A gate's look at compiled kernels: for cards that are not there, and behind a slowdown."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gpumatrix.analysis.compiled.cases import Recorded
from gpumatrix.engine import Session
from gpumatrix.engine.git import GitError, git
from gpumatrix.errors import GpumatrixError
from gpumatrix.model import Finding, FindingKind, Incident, IncidentKind, Verdict
from gpumatrix.model.compiled import LABEL, Card
from gpumatrix.store import specialisations
from gpumatrix.text import count
from gpumatrix.workflows.compile.check import Side, differences, find, python_files
from gpumatrix.workflows.compile.recording import Recording, cards_of, recorded_at
from gpumatrix.workflows.compile.toolchain import Toolchain
from gpumatrix.workflows.gate.tree import Tree

_log = logging.getLogger(__name__)

_MOST_LINES = 8

Records = Mapping[Card, Sequence[Recorded]]


class KernelCheck:
    """Make it before the head runs, for the head's records replace those of the base.

    ``hardware`` is what to compile for. None takes what either side's profile names.
    """

    def __init__(
        self,
        session: Session,
        tree: Tree,
        changed: Sequence[str],
        hardware: Sequence[str] | None,
        say: Callable[[str], None],
    ) -> None:
        self._session, self._store, self._tree, self._say = session, session.store, tree, say
        self._changed = python_files(changed)
        cards = cards_of(session.matrix, hardware or (), "--compile-for")
        for matrix in (session.matrix, tree.matrix) if hardware is None else ():
            if profile := matrix.profiles.get(session.request.profile or ""):
                cards += cards_of(matrix, profile.compile_for, f"profile {profile.name}")
        # A change cannot weaken its own gate: of two sizes for a card, the smaller one holds.
        self._cards = list({c.name: c for c in sorted(cards, reverse=True)}.values())[::-1]
        timed = any(suite.kind == "benchmark" for suite in session.suites.values())
        self._before = Recording(
            self._store, specialisations.all_uses(self._store) if cards or timed else []
        )
        older = recorded_at(self._store, self._is_in_base) if cards else []
        self._of_base = {record.used.test for record in older}

    def on_other_cards(self, run_id: int) -> list[Incident]:
        """A finding fails the gate, and what could not be checked leaves it incomplete."""
        if not self._cards:
            return []
        ran, names = self._recorded_by(run_id), ", ".join(card.name for card in self._cards)
        before, fresh = self._records(self._before, self._cards), self._records(ran, self._cards)
        tests = {record.test for records in fresh.values() for record in records}
        now = {c: [*fresh[c], *(r for r in before[c] if r.test not in tests)] for c in self._cards}
        if not any(now.values()):
            return [_told(f"no kernel is recorded for {names}", Verdict.INCOMPLETE)]
        try:
            head, base = self._sides(ran, now, before)
            report = find(
                head,
                base,
                self._tree.commit,
                fresh=ran.kernels,
                of_base=self._of_base,
                say=self._say,
            )
        except GpumatrixError as error:
            return [_told(f"nothing was checked for {names}: {error.message}", Verdict.INCOMPLETE)]
        changed = count(len({result.case.kernel for result in report.results}), "changed kernel")
        return [
            *(
                replace(
                    _told(each.message, each.effect, each.test),
                    hardware=each.hardware if each.effect is Verdict.FAIL else None,
                )
                for each in report.remarks
            ),
            _told(f"{changed} for {names}, with Triton {report.triton}"),
        ]

    def on_slowdowns(self, run_id: int, findings: Sequence[Finding]) -> list[Incident]:
        """How the kernels of each slower benchmark differ. It has no effect on the verdict."""
        slower = {(f.hardware, f.test) for f in findings if f.kind is FindingKind.SLOWER}
        if not slower:
            return []
        ran = self._recorded_by(run_id)
        try:
            names = sorted({hardware for hardware, _ in slower} & {*ran.hardware})
            cards = cards_of(self._session.matrix, names, "a slower benchmark")
            now = {
                card: [record for record in records if (card.name, record.test) in slower]
                for card, records in self._records(ran, cards).items()
            }
            if not any(now.values()):
                return []
            self._say("compiling the kernels of the slower benchmarks, base and head")
            found = differences(*self._sides(ran, now, self._records(self._before, cards)))
        except GpumatrixError as error:
            _log.info("the kernels of the slower benchmarks were not compared: %s", error.message)
            return []
        told = []
        for card, test in sorted({(card, r.test) for card, rs in now.items() for r in rs}):
            lines = list(dict.fromkeys(found.get((card, test), ())))[:_MOST_LINES]
            lines = lines or ["no difference was found in their source or recorded arguments"]
            heading = f"the kernels of a slower benchmark on {card.name}, base -> head"
            told.append(_told("\n".join([heading, *lines]), test=test))
        return told

    def _is_in_base(self, commit: str) -> bool:
        try:
            top, base = self._tree.repository.top, self._tree.commit
            return git(top, "merge-base", "--end-of-options", commit, base) == commit
        except GitError:  # this clone does not have it
            return False

    def _recorded_by(self, run_id: int) -> Recording:
        return Recording(self._store, specialisations.uses_of_run(self._store, run_id))

    def _records(self, recording: Recording, cards: Sequence[Card]) -> Records:
        return {card: recording.for_card(card, self._session.matrix) for card in cards}

    def _sides(self, ran: Recording, now: Records, before: Records) -> tuple[Side, Side]:
        """Where the store knew nothing of a test, the head's record serves the base too."""
        root, matrix = self._session.request.root.resolve(), self._session.matrix
        python = ran.python(matrix, root) or self._before.python(matrix, root)
        olds = {}
        for card, records in now.items():
            tests = {record.test for record in records}
            known = [record for record in before[card] if record.test in tests]
            tests -= {record.test for record in known}
            olds[card] = [*known, *(record for record in records if record.test in tests)]
        head = Side(Toolchain(python, root), now, self._changed)
        return head, Side(Toolchain(python, self._tree.root), olds, self._changed)


def _told(message: str, effect: Verdict = Verdict.PASS, test: str | None = None) -> Incident:
    return Incident(IncidentKind.COMPILED, f"{LABEL}: {message}", effect, test=test)
