"""What has changed between two versions of a Python file, and how far each change reaches."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Collection

from gpumatrix.analysis.reuse.effects import Cause, Effects, EveryTest
from gpumatrix.analysis.reuse.outline import Function, Outline, Statement
from gpumatrix.analysis.reuse.project import RecordedProject
from gpumatrix.analysis.reuse.syntax import dump


class CodeChange:
    """Tells ``effects`` of one file's changes. ``files`` are all those of the present tree."""

    def __init__(
        self,
        project: RecordedProject,
        effects: Effects,
        files: Collection[str],
        path: str,
        old: Outline,
        new: Outline,
    ) -> None:
        self._project, self._effects, self._files = project, effects, files
        self._path, self._old, self._new = path, old, new

    def tell(self) -> bool:
        """Returns whether importing the file may now go otherwise, or give other tests."""
        old, new = self._old, self._new
        reshaped = [s.dump for s in old.statements] != [s.dump for s in new.statements]
        if reshaped:
            self._compare_statements()
        for name in {**old.functions, **new.functions}:
            before, after = old.functions.get(name), new.functions.get(name)
            reshaped |= self._compare_function(name, before, after)
        return reshaped

    def _compare_statements(self) -> None:
        old, new = _in_order(self._old), _in_order(self._new)
        matcher = difflib.SequenceMatcher(None, [s.dump for s in old], [s.dump for s in new], False)
        changed = [
            statement
            for tag, start, end, new_start, new_end in matcher.get_opcodes()
            if tag != "equal"
            for statement in (*old[start:end], *new[new_start:new_end])
        ]
        if not all(statement.is_quiet for statement in changed):
            raise EveryTest(f"{self._path} has changed in code that runs when it is imported")
        if any(statement.imports for statement in changed):
            self._compare_imports()
        if changed:
            names = {name for statement in changed for name in statement.binds}
            cause = Cause(f"{self._path} has changed outside its functions")
            self._effects.of_values(self._path, names, cause)

    def _compare_imports(self) -> None:
        """A module may do anything when it is imported."""
        project = self._project
        old, new = (project.imported_by(each, self._files) for each in (self._old, self._new))
        known = {*project.code, *(name for folder, name in project.looked_for if not folder)}
        if other := (old - new) | (new - old - known):
            raise EveryTest(f"{self._path} has changed in whether it imports {min(other)}")

    def _compare_function(self, name: str, old: Function | None, new: Function | None) -> bool:
        effects, versions = self._effects, [each for each in (old, new) if each]
        how = "has changed" if old and new else "is new" if new else "is gone"
        cause = Cause(f"{name} in {self._path} {how}")
        redecorated = not (old and new) or dump(old.decorators) != dump(new.decorators)
        reshaped = redecorated or len({str(each.signature) for each in versions}) > 1
        if not reshaped and versions[0].body == versions[-1].body:
            return False
        quiet = (each.is_quiet if redecorated else each.has_quiet_defaults for each in versions)
        if reshaped and not all(quiet):
            raise EveryTest(f"{cause.text}, and its definition may act when it is imported")
        self._compare_effects(old, new, cause)
        if old:
            effects.of_function(old, cause)
        short = versions[0].short_name
        if reshaped:
            effects.of_name(short, cause)
        if reshaped and not short.startswith("test") and not (old and new and new.is_kernel):
            effects.of_reflection(self._path, cause)
        if reshaped and old and new and not (new.is_kernel or short.startswith("test")):
            effects.of_signature(cause)
        # A class behaves otherwise with other methods, and an import of what is gone fails.
        is_member = not short.startswith("test") and (versions[0].is_method or old)
        # A fixture can override one that tests use without naming it.
        if not (old and new) and (is_member or versions[0].is_fixture):
            effects.of_values(self._path, name.split("."), cause)
        return reshaped

    def _compare_effects(self, old: Function | None, new: Function | None, cause: Cause) -> None:
        """It may now leave behind what breaks a test that does not run it."""
        if not new:
            return
        ran = old and self._project.inputs_of(old)
        if old and ran:
            self._compare_late_imports(old, new, cause)
        writes = new.writes ^ (old.writes if old else frozenset())
        usual = {write for each in self._old.functions.values() for write in each.writes}
        if any(write.is_global for write in (writes if ran else writes - usual)):
            raise EveryTest(f"{cause.text} in what it sets outside its own module")
        self._effects.of_state(old or new, writes if ran else writes - usual, cause)
        for name in {c.name for c in new.commands ^ (old.commands if old else frozenset())}:
            self._effects.of_calls(name, cause)

    def _compare_late_imports(self, old: Function, new: Function, cause: Cause) -> None:
        """What a module does when a test imports it stays for the later tests."""
        project = self._project
        before, after = (project.imported_by(each, self._files) for each in (old, new))
        for path in sorted(each for each in before ^ after if each in self._files):
            number, outline = project.modules.get(path), project.outline(path)
            is_early = number is not None and 0 in project.recording.above[number]
            if not (is_early or (outline and outline.is_quiet)):
                raise EveryTest(f"{cause.text} in whether it imports {path}")


def _in_order(outline: Outline) -> list[Statement]:
    """Without the definitions whose place does not matter. Those are compared by name."""
    bound = Counter(name for statement in outline.statements for name in statement.binds)

    def is_movable(statement: Statement) -> bool:
        function = outline.functions.get(statement.function or "")
        if function is None or not (function.is_quiet or function.is_method):
            return False
        return len(function.definitions) == 1 and (function.is_method or bound[function.name] == 1)

    return [statement for statement in outline.statements if not is_movable(statement)]
