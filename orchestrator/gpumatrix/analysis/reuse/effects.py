"""Follows a change to all the recorded inputs that it may reach."""

from __future__ import annotations

import ast
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import NamedTuple

from gpumatrix.analysis.reuse.outline import (
    ASKS_BY_NAME,
    LISTS_NAMES,
    READS_SIGNATURES,
    Function,
    Outline,
    Statement,
    may_keep,
)
from gpumatrix.analysis.reuse.project import RecordedProject
from gpumatrix.analysis.reuse.state import ANY_NAME, Write
from gpumatrix.analysis.reuse.syntax import last_name, names_in, strings_in, walk
from gpumatrix.model.inputs import InputKind

_holds = re.compile(r"defaultdict|autotune|partial").search
# An autotuner calls these only the first time that it meets a key.
_PRUNING = frozenset({"early_config_prune", "perf_model"})


class EveryTest(Exception):
    """No test is safe from a change. The message says why."""


class Cause(NamedTuple):
    """Why something no longer counts as it was recorded."""

    text: str
    #: False for what tests leave behind: that cannot reach back to imports and collection.
    from_the_start: bool = True


class Effects:
    """Told what has changed, it finds what else must count as changed.

    A test that used an input in ``changed``, or that lies in a file in ``files``, must run.
    Any method may raise ``EveryTest``, and ``settle`` must be called last.
    """

    def __init__(self, project: RecordedProject) -> None:
        self._project, self._recording = project, project.recording
        self.changed: dict[int, str] = {}
        self.files: dict[str, str] = {}
        self._done: set[tuple[object, ...]] = set()
        self._waiting: deque[Callable[[], None]] = deque()

    def settle(self) -> None:
        while self._waiting:
            self._waiting.popleft()()

    def of_inputs(self, numbers: Iterable[int], cause: Cause) -> None:
        for number in numbers:
            above = self._recording.above[number]
            if cause.from_the_start and 0 in above:
                raise EveryTest(f"{cause.text}, which all tests share: it is not one test's work")
            if number not in self.changed:
                self.changed[number] = cause.text
                for each in {number, *above} - {0}:
                    self._later(self._of_kept_values, each, cause)

    def of_function(self, function: Function, cause: Cause) -> None:
        if function.short_name.startswith("pytest_") and cause.from_the_start:
            raise EveryTest(f"{cause.text}, which reaches the hook {function.short_name}")
        self._later(self._of_function, function, cause)

    def of_name(self, name: str, cause: Cause, within: frozenset[str] | None = None) -> None:
        """All code that mentions a name, in any file or in those given."""
        self._later(self._of_name, (name, within), cause)

    def of_values(self, path: str, names: Collection[str], cause: Cause) -> None:
        """A module binds names to other values. Tests that cannot import it are safe."""
        project = self._project
        importers = frozenset(project.importers(path))
        if plugins := importers & project.plugins:
            raise EveryTest(f"{cause.text}, and {min(plugins)} may pass that on to any test")
        for each in importers:
            self.files.setdefault(each, cause.text)
            self.of_inputs(project.code.get(each, ()), cause._replace(from_the_start=False))
        for name in names:
            self.of_name(name, cause, importers)

    def of_reflection(self, path: str, cause: Cause) -> None:
        """A module has other functions or signatures, which code may find without naming them."""
        self._later(self._of_reflection, path, cause._replace(from_the_start=False))

    def of_signature(self, cause: Cause) -> None:
        """Code may read the signature or the docstring of a function that it is handed."""
        self._later(self._of_mentions, READS_SIGNATURES, cause._replace(from_the_start=False))

    def of_state(self, function: Function, writes: Iterable[Write], cause: Cause) -> None:
        """The code that may read what a function writes."""
        text = cause.text.partition(";")[0]
        cause = Cause(f"{text}; {function.name} leaves values to later tests", False)
        for write in writes:
            if write.name == ANY_NAME:
                self._later(self._of_importers, function, cause)
            elif write.name:
                self.of_name(write.name, cause)
            else:
                self.of_function(function, cause)

    def of_calls(self, name: str, cause: Cause) -> None:
        """A function of that name is given other arguments, or is no longer called."""
        for path in self._project.files_with(name):
            for function in self._functions_in(path):
                if function.short_name == name:
                    self.of_state(function, function.writes, cause)

    def of_file_name(
        self, pattern: re.Pattern[str], readers: Collection[int], cause: Cause
    ) -> None:
        """Code that names a file may hand it to native code, unless it is among ``readers``."""
        project = self._project
        for path in project.code:
            source = project.source(path)
            named = source is None or pattern.search(source.decode(errors="replace"))
            if not named or not (outline := self._outline(path, cause)):
                continue
            for function in outline.functions.values():
                unseen = set(project.inputs_of(function)).isdisjoint(readers)
                if unseen and pattern.search(strings_in(function.definitions)):
                    self.of_function(function, cause)
            for statement in outline.statements:
                if pattern.search(strings_in(statement.nodes)):
                    self._of_statement(path, statement, cause, frozenset(project.importers(path)))

    def _later(self, step: Callable[..., None], subject: object, cause: Cause) -> None:
        """Each step is taken once, and from a queue, since chains of them can be long."""
        if (key := (step, subject, cause.from_the_start)) not in self._done:
            self._done.add(key)
            self._waiting.append(partial(step, subject, cause))

    def _of_function(self, function: Function, cause: Cause) -> None:
        project = self._project
        self.of_inputs(inputs := project.inputs_of(function), cause)
        # Without a single launch on record, this Triton may be one whose launches are not seen.
        unseen = function.is_kernel and not project.by_kind[InputKind.KERNEL]
        if not inputs and (function.is_kept or unseen):
            self.of_name(function.short_name, cause)
        elif not (inputs or function.is_method or function.is_kernel):
            self._of_unused(function, cause)

    def _of_reflection(self, path: str, cause: Cause) -> None:
        project = self._project
        files = {each for word in ASKS_BY_NAME | LISTS_NAMES for each in project.files_with(word)}
        for each in sorted(files & project.importers(path)):
            for function in self._functions_in(each):
                if project.inputs_of(function) and function.is_reflective:
                    self.of_function(function, cause)

    def _of_mentions(self, words: frozenset[str], cause: Cause) -> None:
        project = self._project
        for each in sorted({f for word in words for f in project.files_with(word)}):
            for function in self._functions_in(each):
                if project.inputs_of(function) and function.mentions & words:
                    self.of_function(function, cause)

    def _of_importers(self, function: Function, cause: Cause) -> None:
        """Any test that can reach its module may find what it has left."""
        for number in self._project.inputs_of(function)[:1]:
            self.of_values(self._recording.inputs[number].path, (), cause)

    def _of_unused(self, function: Function, cause: Cause) -> None:
        """It never ran. It may yet have been compiled, or be called after the last test."""
        name = function.short_name
        for path in self._project.files_with(name):
            if not (outline := self._outline(path, cause)):
                continue
            for other in outline.functions.values():
                ran = self._project.inputs_of(other) and not other.is_kept
                if name in (other.values if ran else other.mentions):
                    self.of_function(other, cause)
            self._of_holders(outline, name, cause)

    def _of_name(self, subject: tuple[str, frozenset[str] | None], cause: Cause) -> None:
        name, within = subject
        for path in self._project.files_with(name):
            if (within and path not in within) or not (outline := self._outline(path, cause)):
                continue
            for function in outline.functions.values():
                if name not in function.mentions:
                    continue
                defines = cause.from_the_start and name in names_in(function.decorators)
                if defines and not function.is_quiet:
                    raise EveryTest(f"{cause.text}, and a decorator in {path} uses {name}")
                self.of_function(function, cause)
            for statement in outline.statements:
                if statement.imports:
                    for alias in (a for node in statement.imports for a in node.names):
                        if alias.name == name and alias.asname:
                            self.of_name(alias.asname, cause, within)
                elif name in statement.mentions and "__all__" not in statement.binds:
                    self._of_statement(path, statement, cause, within)

    def _of_statement(
        self, path: str, statement: Statement, cause: Cause, within: frozenset[str] | None
    ) -> None:
        if cause.from_the_start and not statement.is_quiet:
            raise EveryTest(f"{cause.text}, and {path} may use that when it is imported")
        for name in statement.binds:
            self.of_name(name, cause, within)

    def _of_kept_values(self, number: int, cause: Cause) -> None:
        """This code was running when a changed input was used. It may have kept the outcome."""
        project = self._project
        if not (function := project.function_of(number)):
            return
        self.of_state(function, [write for write in function.writes if write.is_computed], cause)
        for name in {command.name for command in function.commands if command.is_computed}:
            for called in self._called_by(number, name):
                self.of_state(called, [write for write in called.writes if write.is_given], cause)
        self._of_callers(number, function, cause)
        name, path = function.short_name, self._recording.inputs[number].path
        kept = Cause(f"{cause.text.partition(';')[0]}; a cache holds what {name} gives", False)
        if function.is_kept:
            self.of_name(name, kept)
        if function.is_cached:
            self.of_reflection(path, kept)
            if function.is_called_unnamed or self._is_registered(name):
                self._later(self._of_importers, function, kept)
        word = re.escape(name)
        passed = re.compile(rf"[(=:,]\s*(\w+\.)*{word}\s*[,)}}]|lambda\b.*\b{word}\b".encode())
        for each in project.files_with(name):
            if passed.search(project.source(each) or b"") and (outline := project.outline(each)):
                self._of_holders(outline, name, kept)

    def _of_callers(self, number: int, function: Function, cause: Cause) -> None:
        """A caller may set its result in another module, or hand it a fixture to fill."""
        name = function.short_name
        fills = any(write.is_computed and not write.name for write in function.writes)
        for above in self._recording.above[number]:
            if not (caller := self._project.function_of(above)):
                continue
            sets = (each for each in caller.writes if each.is_global and name in each.mentions)
            if any(not self._called_by(above, each.name) for each in sets):  # or it is followed
                raise EveryTest(f"{cause.text}, and {caller.name} sets that in another module")
            if fills and caller.short_name.startswith("test"):
                for given in (n for c in caller.commands if c.name == name for n in c.given):
                    if self._is_fixture(given):
                        self.of_name(given, cause._replace(from_the_start=False))

    def _is_fixture(self, name: str) -> bool:
        functions = (f for path in self._project.files_with(name) for f in self._functions_in(path))
        return any(each.is_fixture and each.short_name == name for each in functions)

    def _is_registered(self, name: str) -> bool:
        """Whether an import passes a function to a call that keeps it under no name."""
        outlines = filter(None, map(self._project.outline, self._project.files_with(name)))
        statements = (each for outline in outlines for each in outline.statements)
        calls = (n for each in statements for n in walk(each.nodes) if isinstance(n, ast.Expr))
        return name in names_in(calls, called=False)

    def _of_holders(self, outline: Outline, name: str, cause: Cause) -> None:
        """``fast = cache(f)`` answers for f, and so does an autotuner that was given f."""
        holders: set[str] = set()
        for function in outline.functions.values():
            if function.is_kernel and name in names_in(function.decorators):
                self.of_function(function, cause)
            for node in walk(function.definitions) if name in function.mentions else ():
                if isinstance(node, ast.Assign) and _is_held(name, [node.value]):
                    stored = (each for each in node.targets if not isinstance(each, ast.Name))
                    holders.update(map(last_name, stored))
        for statement in (each for each in outline.statements if name in each.mentions):
            if statement.mentions & _PRUNING or _is_held(name, statement.nodes):
                holders |= statement.binds
        for holder in sorted(holders):
            self.of_name(holder, cause)

    def _called_by(self, caller: int, name: str) -> list[Function]:
        project, recording = self._project, self._recording
        named = (n for n in project.by_kind[InputKind.CODE] if recording.inputs[n].name == name)
        called = (project.function_of(n) for n in named if caller in recording.above[n])
        return list(filter(None, called))

    def _functions_in(self, path: str) -> Iterable[Function]:
        outline = self._project.outline(path)
        return outline.functions.values() if outline else ()

    def _outline(self, path: str, cause: Cause) -> Outline | None:
        """A file that cannot be parsed counts as a whole."""
        if not (outline := self._project.outline(path)):
            self.of_inputs(self._project.code[path], cause)
        return outline


def _is_held(name: str, nodes: Iterable[ast.AST]) -> bool:
    """Whether the code passes a function to something that may answer in its place."""
    calls = (node for node in walk(nodes) if isinstance(node, ast.Call))
    holding = (call for call in calls if may_keep(last_name(call)) or _holds(last_name(call)))
    return any(name in names_in([*call.args, *call.keywords]) for call in holding)
