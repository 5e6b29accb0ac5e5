"""Says which rules apply to a test on a device, and why the others do not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from gpumatrix.matrix.overlap import DEVICE_KEYS
from gpumatrix.matrix.patterns import matches
from gpumatrix.matrix.rule import MARKER, PACKAGE, Expect, Rule, fact_of, is_untold
from gpumatrix.model import DEFAULT_VARIANT, Facts, Target

_MEANING = {
    Expect.FAIL: "a failure or an error",
    Expect.CRASH: "a crash",
    Expect.TIMEOUT: "a timeout",
    Expect.FAULT: "a device fault",
    Expect.FLAKY: "a failure of every attempt",
}


def explain(
    rules: Sequence[Rule], test: str, params: Mapping[str, str] | None, facts: Facts, today: date
) -> Iterator[str]:
    """Lines of text. ``params`` is None where the test's parameters are not known."""
    known = {key: getattr(facts, key) for key in DEVICE_KEYS if key != "hardware"}
    known |= facts.versions | dict(facts.packages)
    yield f"{test} on {Target('', facts.variant or DEFAULT_VARIANT, facts.hardware).place}"
    yield f"  facts: {', '.join(f'{key} {value}' for key, value in known.items() if value)}"
    if any("suite" in when.conditions for rule in rules for when in (rule.when, rule.unless)):
        yield f"  suite: {facts.suite}"
    if facts.markers:
        yield f"  markers: {', '.join(sorted(facts.markers))}"
    if params:
        yield f"  params: {', '.join(f'{name}={value}' for name, value in params.items())}"
    obstacles = {rule.id: list(_obstacles(rule, test, params, facts, today)) for rule in rules}
    applying = [rule for rule in rules if not obstacles[rule.id]]
    # The rules that name the test are the ones that its author wonders about.
    others = sorted((r for r in rules if obstacles[r.id]), key=lambda r: not r.names(test))
    yield ""
    for rule in applying:
        yield from _applying(rule)
    if not applying:
        doubtful = any("not known here" in one for found in obstacles.values() for one in found)
        yield f"no rule applies{', as far as is known' * doubtful}: the test keeps its own outcome"
    elif len(applying) > 1 and any(rule.expect is Expect.SKIP for rule in applying):
        yield "a skip wins over the other rules"
    if others:
        yield ""
    for rule in others:
        yield f"does not apply: {rule.id} (line {rule.line})"
        yield from (f"  {obstacle}" for obstacle in obstacles[rule.id])


def _applying(rule: Rule) -> Iterator[str]:
    yield f"applies: {rule.id} (line {rule.line})"
    if rule.expect is Expect.SKIP:
        yield "  expect skip: the test does not run"
    else:
        error = f" whose message matches '{rule.error}'" if rule.error else ""
        yield f"  expect {rule.expect}: {_MEANING[rule.expect]}{error} is xfailed"
        if rule.expect is not Expect.FLAKY:
            yield f"  a pass is xpassed, and {'fails' if rule.strict else 'does not fail'} the run"
    for key in ("reason", "link", "expires"):
        if value := getattr(rule, key):
            yield f"  {key}: {' '.join(str(value).split())}"


def _obstacles(
    rule: Rule, test: str, params: Mapping[str, str] | None, facts: Facts, today: date
) -> Iterator[str]:
    if "::" in test or not rule.selects_whole(test):
        if not rule.names(test):
            more = ", ..." if len(rule.tests) > 3 else ""
            yield f"tests: it is about {', '.join(rule.tests[:3])}{more}"
            return
        yield from (f"except: {one}" for one in rule.excepted if matches(one, test))
        for name in rule.unmet_params(params or {}):
            wanted = f"params: it wants {name} {' or '.join(rule.params[name])}"
            if params is None:
                yield f"{wanted}, which is not known here (give --param {name}=VALUE)"
            else:
                yield f"{wanted}, but the test has {params.get(name, 'no such parameter')}"
    for key in rule.when.unmet(facts):
        wanted = f"when: it wants {key} {' or '.join(rule.when.conditions[key])}"
        if key == MARKER and facts.markers is not None:
            yield f"{wanted}, but the test has no such marker"
        elif value := fact_of(facts, key):
            yield f"{wanted}, but this is {value}"
        elif key in DEVICE_KEYS:
            yield f"{wanted}, but {facts.hardware} has none"
        elif key.startswith(PACKAGE) and not is_untold(facts, key):
            yield f"{wanted}, which is not installed here ({_how_to_give(key)})"
        else:
            yield f"{wanted}, which is not known here ({_how_to_give(key)})"
    if rule.unless.conditions and rule.unless.holds(facts):
        yield f"unless: this has {rule.unless}"
    elif rule.is_lifted(facts):
        key = next(rule.unless.unmet(facts))
        yield f"unless: it depends on {key}, which is not known here ({_how_to_give(key)})"
    if rule.expired(today):
        yield f"expires: it expired on {rule.expires}"


def _how_to_give(key: str) -> str:
    if key == MARKER:
        return "give --marker NAME"
    return f"give --fact {key.removeprefix(PACKAGE)}=VERSION"
