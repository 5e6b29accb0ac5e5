"""Which recorded specialisations a job will need, and in which order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gpumatrix.model.autotune import Autotune
from gpumatrix.model.compiling import KernelUses, TargetUses, Use, Variables

# Each state of the variables that tests leave behind means another copy of others' kernels.
_MOST_LEFT_STATES = 2


class Wanted(NamedTuple):
    """A specialisation, by the digests of its two texts."""

    functions: str
    arguments: str
    variables: Variables


class Work(NamedTuple):
    """One specialisation to compile ahead."""

    wanted: Wanted
    tests: frozenset[str]
    awaited: bool  # worth putting a lease off for


def latest_uses(records: Iterable[TargetUses], policy: Autotune) -> list[KernelUses]:
    """For each test, the record that says most about a run under ``policy``."""

    def merit(record: TargetUses) -> tuple[bool, bool, float]:
        # A full run has seen every config. For `recorded`, the later run knows the winners.
        same = record.autotune is policy
        fits = same or record.autotune is Autotune.FULL
        return fits, same and policy is not Autotune.RECORDED, record.recorded

    return list({r.used.test: r.used for r in sorted(records, key=merit)}.values())


def plan_work(
    tests: Sequence[KernelUses],
    policy: Autotune,
    rank: Callable[[str], Any],
    workers: int,
    all_at_once: bool,
) -> list[Work]:
    """In the order of need, where ``workers`` tests at a time begin in the order of ``rank``.

    If tests wait for them ``all_at_once``, the longest come first, which ends soonest.
    A test that does not set Triton's variables gets those of the test before it in its process,
    so its kernels are planned for each state that the job's tests can leave.
    """
    left = Counter(test.left for test in tests if test.left is not None)
    states = [state for state, _ in left.most_common(_MOST_LEFT_STATES)]
    needs: dict[Wanted, list[tuple[bool, int, int]]] = {}
    users: dict[Wanted, set[str]] = {}
    seconds: dict[Wanted, float] = {}
    for position, test in enumerate(sorted(tests, key=lambda test: rank(test.test))):
        for step, use in enumerate(use for use in test.uses if policy in use.policies):
            for variables in _possible(use, test, states):
                wanted = Wanted(use.functions, use.arguments, variables)
                guess = variables != use.variables
                needs.setdefault(wanted, []).append((guess, position // max(1, workers), step))
                users.setdefault(wanted, set()).add(test.test)
                seconds[wanted] = use.seconds

    def is_awaited(wanted: Wanted) -> bool:
        """Under `full`, a second copy of every config takes longer than it can save."""
        return policy is not Autotune.FULL or not min(needs[wanted])[0]

    def place(wanted: Wanted) -> tuple[bool, float, tuple[bool, int, int]]:
        awaited = is_awaited(wanted)
        return not awaited, -seconds[wanted] * (all_at_once and awaited), min(needs[wanted])

    return [Work(w, frozenset(users[w]), is_awaited(w)) for w in sorted(needs, key=place)]


def _possible(use: Use, test: KernelUses, states: Sequence[Variables]) -> Iterable[Variables]:
    others = [test.baseline, *states] if use.inherited and test.test else []
    return dict.fromkeys([use.variables, *others])


def is_within(test: str, path: str) -> bool:
    """Whether a folder, a file or an id, as pytest takes them, selects the test."""
    file, _, inner = path.partition("::")
    own_file, _, own_inner = test.partition("::")
    if inner and not f"{own_inner}[".startswith((f"{inner}[", f"{inner}::")):
        return False
    parts = [part for part in file.split("/") if part not in ("", ".")]
    return own_file.split("/")[: len(parts)] == parts
