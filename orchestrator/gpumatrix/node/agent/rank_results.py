"""From what each rank has reported to one report that names the ranks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gpumatrix.model import BAD_OUTCOMES, Outcome
from gpumatrix.model.failure import FailureSignature
from gpumatrix.model.messages import End, Exited, Finished
from gpumatrix.plugin.output import LOG_LIMIT, MESSAGE_LIMIT
from gpumatrix.text import clip

_WORST_FIRST = (
    Outcome.FAULTED,
    Outcome.FAILED,
    Outcome.ERROR,
    Outcome.FLAKY,
    Outcome.XFAILED,
    Outcome.XPASSED,
    Outcome.PASSED,
    Outcome.SKIPPED,
)
# In a stack: the rank is inside a collective, and so waits for another.
_WAITING = "torch/distributed/distributed_c10d.py"


def named(ranks: Iterable[int]) -> str:
    numbers = sorted(ranks)
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def are_alike(reports: Iterable[Finished | None]) -> bool:
    """Whether no rank went wrong, or all at one place: then they are still in step."""

    def where(report: Finished | None) -> object:
        if report is None or report.outcome not in BAD_OUTCOMES:
            return None
        return report.outcome, report.signature and (report.signature.type, report.signature.place)

    return len(set(map(where, reports))) == 1


def merged(reports: Mapping[int, Finished], ended: Iterable[int] = ()) -> Finished:
    """The worst outcome, of the lowest rank that has it. ``ended`` ranks have no report."""
    order = sorted(reports, key=lambda rank: (_WORST_FIRST.index(reports[rank].outcome), rank))
    worst = reports[order[0]]
    whole = worst._replace(
        duration=max(report.duration for report in reports.values()),
        measurements=next(filter(None, (reports[rank].measurements for rank in order)), ()),
        properties={k: v for rank in order[::-1] for k, v in reports[rank].properties.items()},
    )
    if worst.outcome not in BAD_OUTCOMES and len({r.outcome for r in reports.values()}) == 1:
        return whole
    bad = {rank: reports[rank] for rank in order if reports[rank].outcome in BAD_OUTCOMES}
    if not bad:
        notes = {r: f"{reports[r].outcome}: {reports[r].message}".rstrip(": ") for r in order}
        return whole._replace(message=_message(notes, ()))
    message, log, signature = _joined(bad, ended)
    return whole._replace(message=message, log=log, signature=signature)


def blamed(
    deaths: Mapping[int, Exited], failures: Mapping[int, Finished], ended: Iterable[int]
) -> Exited:
    """The death that is likeliest to have caused the others, with all else in its message."""

    def innocence(rank: int) -> tuple[object, ...]:
        death = deaths[rank]
        return death.end is not End.CRASHED, death.end is End.KILLED, _WAITING in death.log, rank

    order = sorted(deaths, key=innocence)
    guilty = {r: deaths[r] for r in order if innocence(r)[:3] == innocence(order[0])[:3]}
    followed = {
        rank: deaths[rank]._replace(message=f"waited for another rank, and {deaths[rank].message}")
        for rank in order
        if rank not in guilty and _WAITING in deaths[rank].log
    }
    later = {rank: report for rank, report in failures.items() if rank not in deaths}
    rest: dict[int, Exited | Finished] = {**{r: deaths[r] for r in order}, **followed, **later}
    message, log, _ = _joined(rest, ended)
    return deaths[order[0]]._replace(message=message, log=log)


def _joined(
    reports: Mapping[int, Finished | Exited], ended: Iterable[int]
) -> tuple[str, str, FailureSignature | None]:
    message = _message({rank: report.message for rank, report in reports.items()}, ended)
    share = LOG_LIMIT // len(reports)
    log = "\n".join(f"=== rank {r} ===\n{clip(one.log, share)}" for r, one in reports.items())
    signatures = list(dict.fromkeys(one.signature for one in reports.values() if one.signature))
    return message, log, signatures[0].with_others(signatures[1:]) if signatures else None


def _message(messages: Mapping[int, str], ended: Iterable[int]) -> str:
    """Each distinct message once. It still begins as pytest wrote it, for rules to match."""
    ranks: dict[str, list[int]] = {}
    for rank, message in messages.items():
        ranks.setdefault(message, []).append(rank)
    lines = []
    for message, numbers in ranks.items():
        first, newline, rest = message.partition("\n")
        lines.append(f"{first} [{named(numbers)}]{newline}{rest}")
    if ended := list(ended):
        lines.append(f"gpumatrix then ended {named(ended)}")
    return clip("\n".join(lines), MESSAGE_LIMIT)
