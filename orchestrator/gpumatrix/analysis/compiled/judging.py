"""What the builds of a case amount to, alone and beside those of the base."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpumatrix.analysis.compiled.cases import Case, describe
from gpumatrix.compat import StrEnum
from gpumatrix.model import Verdict
from gpumatrix.model.compiled import Build, Card, Config, Status
from gpumatrix.text import count, size

# Where the base spills already, a few more bytes are the register allocator's noise.
_MORE_SPILLS, _MORE_BYTES = 2, 128


class Compiled(NamedTuple):
    """A case on a card. ``build`` is that of ``config``, the one which speaks for the case."""

    card: Card
    case: Case
    config: Config
    build: Build
    builds: Sequence[Build]  # for the first so many of the case's configs

    @property
    def badness(self) -> tuple[int, int, bool, int]:
        build = self.build
        lacks = build.matrix_instructions is False
        return list(Status).index(build.status), build.spills or 0, lacks, build.shared_memory or 0

    @property
    def is_flawless(self) -> bool:
        return not any(self.badness[:3])

    @property
    def setting(self) -> str:
        """Which config the figures are of."""
        if self.build.status is Status.TOO_LARGE and len(self.case.configs) > 1:
            return f"the least of {len(self.case.configs)} configs"
        return describe(self.config)


class RemarkKind(StrEnum):
    NO_LONGER_COMPILES = "no_longer_compiles"
    NO_LONGER_FITS = "no_longer_fits"
    NOW_SPILLS = "now_spills"
    NO_MATRIX_INSTRUCTIONS = "no_matrix_instructions"
    NOT_CHECKED = "not_checked"
    ADVICE = "advice"


class Remark(NamedTuple):
    """A sentence about one kernel. ``hardware`` is None if it holds for all."""

    kind: RemarkKind
    kernel: str
    hardware: str | None
    message: str
    test: str | None = None  # one that launches it so

    @property
    def effect(self) -> Verdict:
        mild = {RemarkKind.ADVICE: Verdict.PASS, RemarkKind.NOT_CHECKED: Verdict.INCOMPLETE}
        return mild.get(self.kind, Verdict.FAIL)


def summarise(card: Card, case: Case, builds: Sequence[Build]) -> Compiled:
    """As an autotuner would: any config that fits will do, unless another one's error ends it."""

    def merit(pair: tuple[Config, Build]) -> tuple[bool, int, float]:
        build = pair[1]
        needed = build.shared_memory if build.status is Status.TOO_LARGE else 0
        unknown = build.status is Status.NOT_CHECKED
        rank = list(Status).index(build.status)
        return not (build.ends_tuning or unknown), rank, float("inf") if needed is None else needed

    config, build = min(zip(case.configs, builds, strict=False), key=merit)
    if build.status is not Status.FITS and not (case.has_every_config or build.ends_tuning):
        problem = f"{build.problem}; only a run under --autotune full records its other configs"
        build = build._replace(status=Status.NOT_CHECKED, problem=problem)
    return Compiled(card, case, config, build, builds)


def worst(results: Iterable[Compiled]) -> Compiled | None:
    return max(results, key=lambda each: each.badness, default=None)


def trouble(result: Compiled) -> str:
    """What keeps it from fitting, as a predicate. Empty if it fits."""
    setting = f" ({result.setting})" if result.setting else ""
    return {
        Status.FITS: "",
        Status.NOT_CHECKED: f"was not checked: {result.build.problem}",
        Status.TOO_LARGE: f"needs {result.build.problem}{setting}",
        Status.DOES_NOT_COMPILE: f"does not compile{setting}: {result.build.problem}",
    }[result.build.status]


def compare(head: Compiled, base: Compiled | None, doubt: str = "") -> Remark | None:
    """``base`` is None for a new kernel. ``doubt`` is why the base may not be as it seems."""
    name, card, new = head.case.kernel.name, head.card.name, head.build
    setting = f" ({head.setting})" if head.setting else ""

    def remark(kind: RemarkKind, message: str) -> Remark:
        return Remark(kind, str(head.case.kernel), card, message, min(head.case.tests) or None)

    if head.is_flawless:
        return None
    flaw = trouble(head) or (
        f"spills {count(new.spills, 'byte')}{setting}"
        if new.spills
        else f"uses no matrix instructions{setting}"
    )
    if new.status is Status.NOT_CHECKED:
        return remark(RemarkKind.NOT_CHECKED, f"on {card}, `{name}` {flaw}")
    if base and base.build.status is Status.NOT_CHECKED:
        doubt = base.build.problem
    elif base and base.build.status is Status.FITS:
        old = base.build
        if new.status is Status.TOO_LARGE:
            had = f"; the base needs {size(old.shared_memory or 0)}" if new.shared_memory else ""
            message = f"this change makes `{name}` need {new.problem}{setting}{had}"
            return remark(RemarkKind.NO_LONGER_FITS, message)
        if new.status is Status.DOES_NOT_COMPILE:
            message = f"`{name}` no longer compiles for {card}{setting}: {new.problem}"
            return remark(RemarkKind.NO_LONGER_COMPILES, message)
        if old.matrix_instructions and new.matrix_instructions is False:
            message = f"`{name}` no longer uses the matrix instructions of {card}{setting}"
            return remark(RemarkKind.NO_MATRIX_INSTRUCTIONS, message)
        before, now = old.spills or 0, new.spills or 0
        if now > (max(before * _MORE_SPILLS, before + _MORE_BYTES) if before else 0):
            had = f"; the base spills {before:,}" if before else ""
            message = f"`{name}` now spills {count(now, 'byte')} on {card}{setting}{had}"
            return remark(RemarkKind.NOW_SPILLS, message)
    if doubt:
        message = f"on {card}, `{name}` {flaw}, and whether the base did is unknown: {doubt}"
        return remark(RemarkKind.NOT_CHECKED, message)
    if base is None:
        return remark(RemarkKind.ADVICE, f"on {card}, the new `{name}` {flaw}")
    if new.status is not Status.FITS:
        return remark(RemarkKind.ADVICE, f"on {card}, `{name}` {flaw}; the base fails there too")
    return None


def difference(head: Compiled, base: Compiled | None) -> str:
    """What has changed in the compiled kernel, for someone who looks for a slowdown."""
    name, new = head.case.kernel.name, head.build
    if base is None:
        return f"`{name}` has no record on the base"
    if trouble(head) or trouble(base):
        return f"`{name}` {trouble(head) or f'of the base {trouble(base)}'}"
    old, used = base.build, {True: "used", False: "not used", None: "no matrix product"}
    figures = {
        "config": (describe(base.config), describe(head.config)),
        "registers": (old.registers, new.registers),
        "spills": (size(old.spills or 0), size(new.spills or 0)),
        "shared memory": (size(old.shared_memory or 0), size(new.shared_memory or 0)),
        "matrix instructions": (used[old.matrix_instructions], used[new.matrix_instructions]),
        "instructions": (old.instructions, new.instructions),
    }
    changes = [f"{what} {a} -> {b}" for what, (a, b) in figures.items() if a != b]
    setting = f" ({head.setting})" if head.setting and head.config == base.config else ""
    return f"`{name}`{setting}: {'; '.join(changes) or 'changed, with the same figures'}"
