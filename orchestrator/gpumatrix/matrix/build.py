"""From a file's bytes to a Matrix, or to errors that give file, line, cause and hint."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gpumatrix import defaults
from gpumatrix.errors import UsageError
from gpumatrix.matrix import schema, slowdowns
from gpumatrix.matrix.hardware import CATALOGUE, FAMILIES, Hardware, family_of, vendor_of, words
from gpumatrix.matrix.model import DEFAULT_SUITE, Gate, Matrix, Profile, Suite, Threshold, Variant
from gpumatrix.matrix.rule import PACKAGE, Expect, Rule, When
from gpumatrix.matrix.source import Node, Problem, read_tree
from gpumatrix.matrix.values import shown
from gpumatrix.model.autotune import Autotune
from gpumatrix.text import choices_hint, count, printable

Place = tuple[str | int, ...]
_MOST_SHOWN = 10
_OWNERS = {"hardware": "hardware", "variants": "variant", "suites": "suite", "profiles": "profile"}
_MISSING_HINTS = {
    "version": "start the file with 'version: 1'",
    "threshold": "an entry needs tests and threshold",
}


def build(content: bytes, path: Path) -> Matrix:
    try:
        tree = read_tree(content)
    except Problem as problem:
        raise _error(path, [problem]) from None
    builder = _Builder(tree)
    try:
        matrix = builder.matrix(schema.MatrixFile.model_validate(tree.plain()), path)
    except ValidationError as error:
        for details in error.errors(include_url=False):
            builder.refuse_invalid(details)
        raise _error(path, builder.problems) from None
    if builder.problems:
        raise _error(path, builder.problems)
    return matrix


def _error(path: Path, problems: Sequence[Problem]) -> UsageError:
    errors = [
        UsageError(printable(f"{path}:{one.line}: {one.cause}"), one.hint and printable(one.hint))
        for one in sorted(problems, key=lambda problem: problem.line)[:_MOST_SHOWN]
    ]
    if len(problems) > _MOST_SHOWN:
        errors.append(UsageError(f"... and {count(len(problems) - _MOST_SHOWN, 'more error')}"))
    *earlier, last = errors
    return UsageError("\n".join([*map(str, earlier), last.message]), last.hint)


class _Builder:
    """Resolves the names by which the file's sections refer to each other."""

    def __init__(self, tree: Node) -> None:
        self._tree = tree
        self._known = Matrix()
        self.problems: list[Problem] = []

    def matrix(self, file: schema.MatrixFile, path: Path) -> Matrix:
        variants = {name: self._variant(name, entry) for name, entry in file.variants.items()}
        self._known = Matrix(path, hardware=self._hardware(file.hardware), variants=variants)
        suites = {name: self._suite(name, entry) for name, entry in file.suites.items()}
        self._known = dataclasses.replace(self._known, suites=suites)
        profiles = {name: self._profile(name, one, suites) for name, one in file.profiles.items()}
        rules = tuple(self._rule(("rules", i), entry) for i, entry in enumerate(file.rules))
        self._refuse_duplicate_ids(rules)
        gate = self._gate(file.gate) if file.gate else Gate()
        return dataclasses.replace(
            self._known,
            profiles=profiles,
            rules=rules,
            gate=gate,
            main_branch=file.main_branch,
            accepted_slowdowns=tuple(
                self._slowdown((slowdowns.KEY, i), entry)
                for i, entry in enumerate(file.accepted_slowdowns)
            ),
        )

    def _hardware(self, entries: Mapping[str, schema.HardwareEntry]) -> dict[str, Hardware]:
        table = dict(CATALOGUE)
        names = {words(name): name for name in table}
        seen: dict[str, str] = {}
        for written, entry in entries.items():
            # An entry with device names of its own is a new kind, however it is called.
            alias = None if entry.device_names else self._known.hardware_name(written)
            name = names.setdefault(words(written), alias or written)
            if seen.setdefault(name, written) != written:
                cause = f"duplicate key: the same hardware as '{seen[name]}'"
                self._refuse(("hardware", written), cause, "keep one of the two")
            table[name] = _merged(table.get(name) or Hardware(name, device_names=(name,)), entry)
        return table

    def _variant(self, name: str, entry: schema.VariantEntry) -> Variant:
        return Variant(name, **entry.given(), line=self._tree.at(("variants", name)).line)

    def _suite(self, name: str, entry: schema.SuiteEntry) -> Suite:
        if entry.command and entry.launcher:
            cause = "'launcher' starts pytest, and 'command' stands in for pytest"
            self._refuse(("suites", name, "launcher"), cause, "put the launcher into the command")
        if (entry.gpus or 1) > 1 and not (entry.command or entry.launcher):
            hint = "give a 'launcher', or mark the tests with @pytest.mark.gpus"
            self._refuse(("suites", name, "gpus"), "'gpus' is for a launcher or a command", hint)
        hardware = self._hardware_names(("suites", name, "hardware"), entry.hardware)
        line = self._tree.at(("suites", name)).line
        return Suite(name, **{**entry.given(), "hardware": hardware}, line=line)

    def _profile(self, name: str, entry: schema.ProfileEntry, suites: Collection[str]) -> Profile:
        place = ("profiles", name)
        return Profile(
            name,
            hardware=self._hardware_names((*place, "hardware"), entry.hardware),
            suites=self._choices((*place, "suites"), "suite", entry.suites or (), suites),
            affected={
                self._choice((*place, "affected", suite), "suite", suite, suites): paths
                for suite, paths in (entry.affected or {}).items()
            },
            variants=self._choices(
                (*place, "variants"), "variant", entry.variants or (), self._known.known_variants
            ),
            autotune=Autotune(entry.autotune) if entry.autotune else None,
            reuse=bool(entry.reuse),
            record_inputs=bool(entry.record_inputs),
            repeat=entry.repeat or defaults.REPEAT,
            check_budget=entry.check_budget,
            bisect_budget=entry.bisect_budget,
            compile_for=self._hardware_names((*place, "compile_for"), entry.compile_for),
        )

    def _rule(self, place: Place, entry: schema.RuleEntry) -> Rule:
        if entry.expect == Expect.SKIP and entry.error:
            cause = "a skipped test has no error to match"
            self._refuse((*place, "error"), cause, "remove 'error', or use 'expect: fail'")
        if self._tree.at((*place, "error")).blank:  # the rule would excuse any failure
            hint = "give one, or remove it; quote a value that starts with '#'"
            self._refuse((*place, "error"), "error: has no value", hint)
        resolved = {
            "when": self._when((*place, "when"), entry.when),
            "unless": self._when((*place, "unless"), entry.unless),
            "expect": Expect(entry.expect),
        }
        return Rule(**{**entry.given(), **resolved}, line=self._tree.at(place).line)

    def _refuse_duplicate_ids(self, rules: Sequence[Rule]) -> None:
        first: dict[str, int] = {}
        for index, rule in enumerate(rules):
            if first.setdefault(rule.id, index) != index:
                cause = f"duplicate id, first used on line {rules[first[rule.id]].line}"
                self._refuse(("rules", index, "id"), cause, "give each rule an id of its own")

    def _gate(self, entry: schema.GateEntry) -> Gate:
        thresholds = tuple(
            Threshold(
                one.tests, one.threshold, self._when(("gate", "thresholds", i, "when"), one.when)
            )
            for i, one in enumerate(entry.thresholds or ())
        )
        return Gate(**{**entry.given(), "thresholds": thresholds})

    def _slowdown(self, place: Place, entry: schema.SlowdownEntry) -> slowdowns.AcceptedSlowdown:
        return slowdowns.AcceptedSlowdown(
            entry.tests,
            slowdowns.Bound(entry.up_to, " ".join(entry.reason.split())),
            entry.measurement or (),
            self._when((*place, "when"), entry.when),
            self._tree.at(place).line,
        )

    def _when(self, place: Place, entry: schema.TargetConditions | None) -> When:
        given = entry.given() if entry else {}
        if names := given.get("hardware"):
            given["hardware"] = self._hardware_names((*place, "hardware"), names)
        if names := given.get("family"):
            own = (one.family for one in self._known.hardware.values() if one.family)
            known = dict.fromkeys([*own, *FAMILIES])
            given["family"] = self._choices((*place, "family"), "family", names, known)
        suites = dict.fromkeys([*self._known.suites, DEFAULT_SUITE])
        for key, defined in (("variant", self._known.known_variants), ("suite", suites)):
            if names := given.get(key):
                given[key] = self._choices((*place, key), key, names, defined)
        packages = given.pop("packages", {})
        return When(given | {PACKAGE + name: ranges for name, ranges in packages.items()})

    def _hardware_names(self, place: Place, names: Sequence[str] | None) -> tuple[str, ...]:
        found = []
        for index, text in enumerate(names or ()):
            if name := self._known.hardware_name(text):
                found.append(name)
            elif self._wants_hints():
                hint = choices_hint(text, self._known.hardware)
                hint += f", or add '{text}: {{}}' under 'hardware'"
                self._refuse((*place, index), f"unknown hardware {shown(text)}", hint)
        return tuple(dict.fromkeys(found))

    def _choices(
        self, place: Place, what: str, names: Sequence[str], known: Collection[str]
    ) -> tuple[str, ...]:
        found = (self._choice((*place, i), what, text, known) for i, text in enumerate(names))
        return tuple(dict.fromkeys(found))

    def _choice(self, place: Place, what: str, text: str, known: Collection[str]) -> str:
        if text in known or not self._wants_hints():
            return text
        alike = [name for name in known if name.casefold() == text.casefold()]
        if len(alike) == 1:
            return alike[0]
        self._refuse(place, f"unknown {what} {shown(text)}", choices_hint(text, known))
        return text

    def _wants_hints(self) -> bool:
        """Searching for close names is slow, and a file that is wrong throughout needs few."""
        return len(self.problems) < 10 * _MOST_SHOWN

    def refuse_invalid(self, details: Mapping[str, Any]) -> None:
        place = tuple(step for step in details["loc"] if step != "[key]")
        problem = details.get("ctx", {}).get("error")
        keys = [
            step for step in place[2 if place[:1] != ("gate",) else 1 :] if isinstance(step, str)
        ]
        key = f"{'.'.join(keys)}: " if keys else ""
        if isinstance(problem, schema.UnknownKey):
            self._refuse((*place, problem.key), key + problem.cause, problem.hint)
        elif isinstance(problem, Problem):
            named = problem.cause.startswith("unknown")
            key = key or (f"{place[0]}: " if len(place) == 1 else "")
            self._refuse(place, ("" if named else key) + problem.cause, problem.hint)
        elif details["type"] == "missing":
            hint = _MISSING_HINTS.get(place[-1], "a rule needs id, tests, expect and reason")
            if place[0] == slowdowns.KEY:
                hint = "an entry needs tests, up_to and reason"
            self._refuse(place[:-1], f"'{place[-1]}' is missing", hint)
        else:
            found = "a list" if isinstance(details["input"], list) else shown(details["input"])
            key = key or (f"{place[0]}: " if len(place) == 1 else "")
            hint = "write 'key: value' pairs, with a space after each colon and no '- ' before"
            self._refuse(place, f"{key}expected a mapping, found {found}", hint)

    def _refuse(self, place: Place, cause: str, hint: str | None) -> None:
        self.problems.append(Problem(self._owner(place) + cause, hint, self._tree.at(place).line))

    def _owner(self, place: Place) -> str:
        if len(place) < 2:
            return ""
        section, member = place[:2]
        if section == "rules" and isinstance(member, int):
            rule_id = self._tree.at((*place[:2], "id"))
            named = rule_id is not self._tree.at(place[:2]) and isinstance(rule_id.value, str)
            return f"rule {shown(rule_id.value) if named else member + 1}: "
        return f"{_OWNERS[section]} {shown(member)}: " if section in _OWNERS else f"{section}: "


def _merged(base: Hardware, entry: schema.HardwareEntry) -> Hardware:
    given = entry.given()
    if entry.family:
        given["family"] = entry.family.lower()
    arch = entry.arch or next(iter(FAMILIES.get(given.get("family", ""), ())), None)
    implied = {"vendor": vendor_of(arch), "family": family_of(arch)}
    given = {key: value for key, value in implied.items() if value} | given
    given["peak_tflops"] = {**base.peak_tflops, **(entry.peak_tflops or {})}
    return dataclasses.replace(base, **given)
