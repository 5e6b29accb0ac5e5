"""Compiles a recording for cards: from one tree as advice, or from two for findings."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpumatrix.analysis.compiled.cases import Case, Recorded, cases_of, counterparts
from gpumatrix.analysis.compiled.judging import (
    Compiled,
    Remark,
    RemarkKind,
    compare,
    difference,
    worst,
)
from gpumatrix.model import Verdict
from gpumatrix.model.compiled import Card, KernelSource
from gpumatrix.model.kernels import KernelId
from gpumatrix.text import count
from gpumatrix.workflows.compile.toolchain import Toolchain

_log = logging.getLogger(__name__)

_RECORD_IT = "a run of this commit on any GPU would tell"


class Side:
    """A tree, and the cases that a recording makes of it for each card."""

    def __init__(
        self,
        toolchain: Toolchain,
        records: Mapping[Card, Sequence[Recorded]],
        changed: Sequence[str] = (),
    ) -> None:
        self.toolchain, self.changed = toolchain, changed
        #: One record for each version of a kernel, by its functions.
        self.versions = {r.specialisation.functions: r for rs in records.values() for r in rs}
        self.triton, self.sources, self.definitions = toolchain.read(self.versions, changed)
        self.cases = {card: cases_of(each, self.sources) for card, each in records.items()}
        self.by_kernel: dict[KernelId, list[KernelSource]] = defaultdict(list)
        for functions, record in self.versions.items():
            self.by_kernel[record.kernel].append(self.sources[functions])

    def problem(self, kernel: KernelId) -> str:
        """Why some record of a kernel that is still there does not fit this tree."""
        sources = self.by_kernel.get(kernel, [])
        return next((each.problem for each in sources if each.problem and not each.is_gone), "")


@dataclass
class CompileReport:
    """``remarks`` has one entry for each kind, kernel and card, the weightiest first."""

    cards: Sequence[Card]
    triton: str
    every_config: bool
    #: The number of recorded cases, by card and kernel.
    recorded: Counter[tuple[Card, KernelId]]
    results: list[Compiled] = field(default_factory=list)
    base_results: list[Compiled] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    base: str | None = None  # the commit; None for advice
    recorded_on: Sequence[str] = ()
    simulated: bool = False

    @property
    def verdict(self) -> Verdict | None:
        effects = {remark.effect for remark in self.remarks}
        bad = (verdict for verdict in (Verdict.FAIL, Verdict.INCOMPLETE) if verdict in effects)
        return next(bad, Verdict.PASS) if self.base else None


def advise(head: Side, everything: bool, say: Callable[[str], None]) -> CompileReport:
    """Unless ``everything`` is wanted: each kernel's largest case, until a config fits."""
    report, work = _report(head, everything), list[tuple[Card, Case]]()
    for card, cases in head.cases.items():
        largest = {case.kernel: case for case in reversed(cases)}
        work += [(card, case) for case in cases if everything or largest[case.kernel] is case]
    say(_doing(work))
    report.results = head.toolchain.compile(work, everything)
    for kernel, sources in head.by_kernel.items():
        if problem := head.problem(kernel) or (sources[0].is_gone and sources[0].problem):
            report.remarks.append(_unchecked(kernel, f"cannot be rebuilt: {problem}"))
    return report


def find(
    head: Side,
    base: Side,
    commit: str,
    *,
    everything: bool = False,
    fresh: Collection[KernelId] = (),
    of_base: Collection[str] = (),
    say: Callable[[str], None] = lambda line: None,
) -> CompileReport:
    """Every case that differs is compiled, and the base's only where the head's has a flaw.

    The records of the kernels in ``fresh`` were made by the head itself. For the tests in
    ``of_base``, the base's records are known to be from before the change.
    """
    report = _report(head, everything)
    report.base = commit
    unseen = {kernel: _unseen(head, base, kernel) for kernel in head.by_kernel}

    def may_hide_base(case: Case) -> bool:
        """The base's record may be of a run of this very change."""
        is_known = any(test in of_base for test in case.tests)
        return case.kernel in fresh and bool(unseen[case.kernel]) and not is_known

    work = _differing(head, base, again=may_hide_base)
    say(_doing(work))
    report.results = head.toolchain.compile(work, everything)
    flawed = [result for result in report.results if not result.is_flawless]
    pairs, report.base_results = _beside_base(flawed, base, everything)
    remarks = []
    for new, old in sorted(pairs, key=lambda pair: pair[0].badness, reverse=True):
        kernel = new.case.kernel
        doubt = "" if old else base.problem(kernel)
        if old and old.case.arguments == new.case.arguments and may_hide_base(new.case):
            doubt = f"{unseen[kernel]}, and the store has no record of the base"
        elif not old and _had(base, head, kernel):
            doubt = doubt or "the store has no record of it"
        remarks.append(compare(new, old, doubt))
    remarks += [
        _unchecked(kernel, f"was not checked in full: {why}; {_RECORD_IT}")
        for kernel, why in unseen.items()
        if why and kernel not in fresh
    ]
    remarks += _unbuilt(head, base)
    first = {each[:3]: each for each in reversed(remarks) if each}
    order = list(RemarkKind)
    report.remarks = sorted(first.values(), key=lambda each: (order.index(each.kind), each.message))
    return report


def differences(head: Side, base: Side) -> dict[tuple[Card, str], list[str]]:
    """By card and test: a line for each kernel of that test which is not the base's."""
    results = head.toolchain.compile(_differing(head, base, lambda case: False), every_config=False)
    found: dict[tuple[Card, str], list[str]] = defaultdict(list)
    for new, old in _beside_base(results, base, everything=False)[0]:
        for test in new.case.tests:
            found[new.card, test].append(difference(new, old))
    return found


def _report(head: Side, everything: bool) -> CompileReport:
    recorded = Counter((card, case.kernel) for card, cases in head.cases.items() for case in cases)
    return CompileReport(list(head.cases), head.triton, everything, recorded)


def _doing(work: Sequence[tuple[Card, Case]]) -> str:
    kernels, cards = {case.kernel for _, case in work}, {card.name: None for card, _ in work}
    doing = f"compiling {count(len(kernels), 'kernel')} for {', '.join(cards)}"
    return doing if work else "no recorded kernel needs compiling"


def _differing(head: Side, base: Side, again: Callable[[Case], bool]) -> list[tuple[Card, Case]]:
    work = []
    for card, cases in head.cases.items():
        known = set(base.cases[card])
        work += [(card, case) for case in cases if case not in known or again(case)]
        _log.info(
            "%s: %d cases recorded, %d of them on the base", card.name, len(cases), len(known)
        )
    return work


def _beside_base(
    results: Sequence[Compiled], base: Side, everything: bool
) -> tuple[list[tuple[Compiled, Compiled | None]], list[Compiled]]:
    near = [[(r.card, c) for c in counterparts(r.case, base.cases[r.card])] for r in results]
    work = list(dict.fromkeys(pair for pairs in near for pair in pairs))
    done = dict(zip(work, base.toolchain.compile(work, everything), strict=True))
    olds = (worst(done[pair] for pair in pairs) for pairs in near)
    return list(zip(results, olds, strict=True)), list(done.values())


def _unseen(head: Side, base: Side, kernel: KernelId) -> str:
    """How the trees differ in something that only running them would tell."""
    for new in head.by_kernel[kernel]:
        olds = [old for old in base.by_kernel.get(kernel, []) if not old.problem]
        if new.problem or not olds:
            continue
        if all(old.tuning != new.tuning for old in olds) and (new.is_pruned or not new.configs):
            return "its configs have changed, and only running the project tells what they are"
        if all(old.computed != new.computed for old in olds):
            return "a global that it names is now computed or imported differently"
        if all(old.launching != new.launching for old in olds):
            return "the code that launches it has changed, and may give it other arguments"
    return ""


def _had(base: Side, head: Side, kernel: KernelId) -> bool:
    """Whether the base's tree defines the kernel."""
    own = [source.functions[0] for source in head.by_kernel[kernel] if source.functions]
    return any(each in base.definitions or each.file not in head.changed for each in own)


def _unbuilt(head: Side, base: Side) -> Iterator[Remark]:
    """Kernels that the head has, and for which no record will do."""
    # A module may define a function twice, for two cards. The records have only one of them.
    olds = {source.content for source in base.sources.values()}
    news = (source for source in head.sources.values() if source.content not in olds)
    covered = {each for source in news for each in source.functions}
    for functions, record in head.versions.items():
        if (source := head.sources[functions]).problem and not source.is_gone:
            remark = _unchecked(record.kernel, f"cannot be rebuilt: {source.problem}")
            old = base.sources.get(functions)
            is_old = old and old.problem and record.files.isdisjoint(head.changed)
            yield remark._replace(kind=RemarkKind.ADVICE) if is_old else remark
    for definition, digest in head.definitions.items():
        if definition not in covered and base.definitions.get(definition) != digest:
            file, name = definition
            message = f"`{name}` in {file} is new or changed, and no recorded kernel "
            yield Remark(RemarkKind.NOT_CHECKED, f"{file}::{name}", None, f"{message}uses it")


def _unchecked(kernel: KernelId, predicate: str) -> Remark:
    return Remark(RemarkKind.NOT_CHECKED, str(kernel), None, f"`{kernel.name}` {predicate}")


def python_files(paths: Iterable[str]) -> list[str]:
    """Those of a change's paths, from the root, that can hold the project's kernels."""
    return [path for path in paths if path.endswith(".py") and not path.startswith("../")]
