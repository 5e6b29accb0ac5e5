"""Brings the matrix's rules into line with a stored run."""

from __future__ import annotations

import codecs
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain
from pathlib import Path

import yaml

from gpumatrix import defaults
from gpumatrix.analysis import adoption
from gpumatrix.analysis.rules import Judge
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix, load_matrix
from gpumatrix.matrix.editing import with_rules
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.matrix.rule import Expect, Rule
from gpumatrix.matrix.source import Problem, decode
from gpumatrix.model import BAD_OUTCOMES, Outcome, Result, ResultKey, Run, RunKind, Target, Verdict
from gpumatrix.store import Store


@dataclass(frozen=True)
class Adoption:
    """A change to a matrix file. Nothing has been written yet."""

    added: Sequence[Rule]
    replaced: Mapping[str, Sequence[Rule]]  # by the id of a stale rule; none removes it
    covered: int  # the failures that the added rules expect
    left: Sequence[str]  # what keeps the run from passing all the same
    before: str
    after: str


def adopt(
    store: Store,
    run: Run,
    path: Path,
    *,
    reason: str = defaults.ADOPTED_REASON,
    expires: date | None = None,
    add: bool = True,
    narrow: bool = True,
) -> Adoption:
    """Rules for the run's failures, and narrower ones for those under which its tests passed."""
    _check(store, run)
    matrix = load_matrix(path) if path.exists() else Matrix()
    results = list(store.results(run.id, with_attempts=False))
    passes = list(store.results(run.id, outcomes=[Outcome.XPASSED]))
    some_tests = run.request.get("pytest_args") or run.request.get("shard")
    paths = run.request.get("paths") or ()
    gaps = _gaps(store, run)
    in_part = any(result.target in gaps for result in results) or any("::" in p for p in paths)
    observed = adoption.Observed(results, not (some_tests or in_part))
    then = {rule.get("id"): rule for rule in run.rules}
    # A rule that has been edited or added since, as by an earlier adoption, is left as it is.
    fresh = [rule for rule in matrix.rules if then.get(rule.id) != rule.as_json()]
    known = [rule for rule in matrix.rules if then.get(rule.id) == rule.as_json()]
    stale = [rule for rule in known if any(adoption.is_stale_by(rule, one) for one in passes)]
    left, added, replaced = [], [], {}
    if stale and narrow and (some_tests or paths):
        left += [
            f"rule {rule.id} is stale: only a run of whole suites can narrow it" for rule in stale
        ]
    elif narrow:
        unknown = {rule.id: at for rule in stale if (at := _unknown_to(rule, results, gaps))}
        left += [f"rule {n} is stale, but the run lacks results of {t}" for n, t in unknown.items()]
        stale = [rule for rule in stale if rule.id not in unknown]
        used = {name for one in store.runs(limit=defaults.HISTORY_RUNS) for name in one.hardware}
        replaced = adoption.narrowed_rules(observed, matrix, stale, used)
    failures = [r for r in results if r.outcome in BAD_OUTCOMES and r.fails_run]
    unexpected = {result.key for result in failures} - _expected_by(fresh, store, run)
    if add:
        marked = [replace(r, fails_run=r.key in unexpected) if r.fails_run else r for r in results]
        reason += " Seen on simulated devices." * run.simulated
        template = Rule("", (), Expect.FAIL, reason, expires=expires)
        taken = [rule.id for rules in (matrix.rules, *replaced.values()) for rule in rules]
        added = adoption.new_rules(observed._replace(results=marked), template, taken)
    open_failures = [result for result in failures if result.key in unexpected]
    missed = [r for r in open_failures if not any(adoption.covers(rule, r) for rule in added)]
    left += [_missed(result) for result in missed if add]
    incidents = (one for one in store.incidents(run.id) if one.effect is Verdict.FAIL)
    left += [f"no rule can expect this: {incident.message}" for incident in incidents]
    before = decode(path.read_bytes()) if path.exists() else ""
    after = _edited(before, path, matrix, replaced, added) if added or replaced else before
    return Adoption(added, replaced, len(open_failures) - len(missed), left, before, after)


def as_saved(text: str, original: bytes) -> str:
    """With the line ends and the byte order mark that the file had."""
    mark = "\ufeff" * original.startswith(codecs.BOM_UTF8)
    return mark + (text.replace("\n", "\r\n") if b"\r\n" in original else text)


def _check(store: Store, run: Run) -> None:
    again = "run the tests again, or choose another run with --run"
    if run.kind is not RunKind.RUN:
        raise UsageError(f"run {run.id} is a {run.kind}; rules are adopted from a plain run", again)
    if store.is_pruned(run.id):
        raise UsageError(f"run {run.id} was pruned, and its single results are gone", again)
    unsettled = store.results(run.id, outcomes=BAD_OUTCOMES, with_attempts=False)
    if run.verdict is None or run.interrupted or not all(r.is_settled for r in unsettled):
        raise UsageError(f"run {run.id} was stopped, or is still going", again)


def _expected_by(rules: Sequence[Rule], store: Store, run: Run) -> set[ResultKey]:
    """The run's failures that these rules would surely have excused. Markers are not stored."""
    judge = Judge(rules, date.today())

    def is_excused(result: Result) -> bool:
        case = result.test, result.params, result.facts.on(result.target)
        failure = result.deciding.failure if result.deciding else None
        judged = judge.judge(*case, result.outcome, result.message, failure)
        return not judged.fails_run or judge.skip_rule(*case) is not None

    failures = store.results(run.id, outcomes=BAD_OUTCOMES) if rules else ()
    return {result.key for result in failures if is_excused(result)}


def _gaps(store: Store, run: Run) -> list[Target]:
    """The targets that lack results, as those of a missing job or shard do.

    Hardware, a variant or a suite that has no result at all is left out: narrowing spares it.
    """
    counts = store.counts_by_target(run.id)
    seen = [set(names) for names in zip(*counts, strict=True)]
    return [
        target
        for target, planned in store.plan(run.id).items()
        if (planned is None or counts.get(target, Counter()).total() < planned)
        and all(name in names for name, names in zip(target, seen, strict=False))
    ]


def _unknown_to(rule: Rule, results: Sequence[Result], gaps: Sequence[Target]) -> Target | None:
    """A target on which the rule may cover a test that has not run, and that may still fail."""
    idle = (r.target for r in results if r.outcome is Outcome.NOT_RUN and adoption.covers(rule, r))
    return next(chain((gap for gap in gaps if adoption.reaches(rule, gap)), idle), None)


def _missed(result: Result) -> str:
    return f"no rule can tell {result.test} on {result.target.place} from a test that passes"


def _edited(
    text: str,
    path: Path,
    matrix: Matrix,
    replaced: Mapping[str, Sequence[Rule]],
    added: Sequence[Rule],
) -> str:
    """Read back as the user's file will be, and refused unless it means just what it should."""
    named = {name for rule in added for name in rule.when.conditions["hardware"]}
    unknown = sorted(named - matrix.hardware.keys())
    if unknown and text:
        hint = f"add `{unknown[0]}: {{}}` under `hardware`"
        raise UsageError(f"{path}: a rule cannot name {', '.join(unknown)} yet", hint)
    text = text or "version: 1\n" + (yaml.safe_dump({"hardware": unknown}) if unknown else "")
    hint = "nothing was written; `gpumatrix history --all` prints rules to paste"
    try:
        edited = with_rules(text, matrix.rules, replaced, added)
        rules = parse_matrix(edited, path).rules
    except Problem as problem:
        raise UsageError(f"{path}:{problem.line}: {problem.cause}", problem.hint) from None
    except UsageError as error:
        raise UsageError(f"the changed matrix would not load:\n{error.message}", hint) from None
    kept = [new for rule in matrix.rules for new in replaced.get(rule.id, [rule])]
    if list(rules) != [*kept, *added]:
        raise UsageError(f"{path}: the changed rules would not read back as they are meant", hint)
    return edited
