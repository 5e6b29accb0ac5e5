"""Compares a recording with the present tree, and says which tests must run."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from gpumatrix.analysis.reuse.code_changes import CodeChange
from gpumatrix.analysis.reuse.effects import Cause, Effects, EveryTest
from gpumatrix.analysis.reuse.outline import Outline
from gpumatrix.analysis.reuse.project import RecordedProject, module_name
from gpumatrix.model.inputs import InputKind, Recording

_is_configuration = re.compile(
    r"\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg|\.coveragerc|sitecustomize\.py"
).fullmatch
_is_prose = re.compile(
    r"\.(md|rst|adoc|cff|ipynb|pyi|svg)$|^(\.\./)*(docs?|\.github)/"
    r"|(^|/)((LICEN[CS]E|README|NOTICE|AUTHORS|CODEOWNERS|CHANGELOG)[^/]*|\.git(ignore|lab-ci\.yml))$"
).search
_is_test_file = re.compile(r"test_.*\.py|.*_test\.py").fullmatch
_FILES = (InputKind.CONTENT, InputKind.LIBRARY)


@dataclass(frozen=True, kw_only=True)
class Present:
    """The project now. Paths are from its root, and one that ends in a slash is a whole folder."""

    files: Mapping[str, str]  # as in ``Recording.files``
    read: Callable[[str], bytes | None]
    read_recorded: Callable[[str], bytes | None]
    #: For each recorded path outside the project, its states on the nodes.
    outside: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: Files and folders that runs write.
    outputs: Collection[str] = ()
    #: Whether the suite has a setup command, which has yet to run.
    builds: bool = False
    #: The names of kernels that would now run with another config.
    retuned: Collection[str] = ()


@dataclass(frozen=True)
class Selection:
    """A recorded test may be reused unless ``everything`` or ``tests`` gives a reason."""

    project: RecordedProject
    everything: str | None = None
    tests: Mapping[str, str] = field(default_factory=dict)
    #: Whether collecting is certain to give the recorded tests again.
    same_collection: bool = False


def select(recording: Recording, present: Present) -> Selection:
    """Has no I/O but through ``present``."""
    project = RecordedProject(recording, present.read_recorded)
    comparison = _Comparison(project, present)
    try:
        effects = comparison.effects()
    except EveryTest as every:
        return Selection(project, str(every))
    except RecursionError:
        return Selection(project, "a file's code is nested too deeply to compare")
    order = {number: position for position, number in enumerate(effects.changed)}
    first = {
        used: min(used & order.keys(), key=order.__getitem__, default=None)
        for used in set(recording.tests.values())
    }
    tests = {}
    for test, used in recording.tests.items():
        if (number := first[used]) is not None:
            tests[test] = effects.changed[number]
        elif effects.files and (reason := effects.files.get(project.file_of_test(test))):
            tests[test] = reason
    return Selection(project, None, tests, comparison.same_collection)


def files_to_collect(project: RecordedProject, needed: Collection[str]) -> set[str]:
    """The test files in ``needed``, and all others whose import may matter to their tests."""
    recording = project.recording
    if any(one.name == "pytest_collection_modifyitems" for one in recording.inputs):
        return project.test_files

    def imports_of(file: str) -> set[str] | None:
        """The packages that come with a file; None if it, or a module it brings, may act."""
        own = project.modules.get(file)
        brought = [path for path, n in project.modules.items() if own in recording.above[n]]
        outlines = [project.outline(path) for path in (file, *brought)]
        if own is None or not all(outline and outline.is_quiet for outline in outlines):
            return None
        return {name for each in outlines if each for name in project.imported_by(each, ())}

    kept = [project.outline(path) for path in {*needed, *project.plugins}]
    imported = {name for each in kept if each for name in project.imported_by(each, ())}
    own = {module_name(path)[1] for path in project.code} | {"pytest"}
    others = {file: imports_of(file) for file in project.test_files - set(needed)}
    return {*needed, *(f for f, names in others.items() if names is None or names - imported - own)}


class _Comparison:
    def __init__(self, project: RecordedProject, present: Present) -> None:
        self._project, self._present, self._effects = project, present, Effects(project)
        self._inputs = project.recording.inputs
        self._then, self._now = project.recording.files, present.files
        paths = {*self._then, *self._now}
        self._changed = sorted(p for p in paths if self._then.get(p) != self._now.get(p))
        self._of_path: dict[tuple[InputKind, str], list[int]] = defaultdict(list)
        for number, one in enumerate(self._inputs):
            self._of_path[one.kind, self._entry(one.path) or one.path].append(number)
        self.same_collection = True

    def effects(self) -> Effects:
        own, seen = self._project.test_files & self._then.keys(), {one.path for one in self._inputs}
        if unseen := sorted(file for file in own - seen if file.endswith(".py")):
            raise EveryTest(f"{unseen[0]} was not observed, as if it were an installed package's")
        for path in self._changed:
            self._compare(path)
        self._compare_folders()
        self._note_what_cannot_be_compared()
        self._effects.settle()
        return self._effects

    def _entry(self, path: str) -> str | None:
        """Under which the recorded tree has a file."""
        if path in self._then:
            return path
        folders = [f"{folder}/" for folder in _folders_above(path)]
        whole = folders if "/" not in path else folders[:-1]
        return next((folder for folder in whole if folder in self._then), None)

    def _compare(self, path: str) -> None:
        is_new, name = path not in self._then, posixpath.basename(path)
        cause = Cause(f"{path} {'is new' if is_new else 'has changed'}")
        if path not in self._now:
            cause = Cause(f"{path} is gone")
        if _is_configuration(name) or (is_new and name == "conftest.py"):
            raise EveryTest(f"{cause.text}, and it may configure pytest")
        readers = [number for kind in _FILES for number in self._of_path[kind, path]]
        self._effects.of_inputs(readers, cause)
        if path in self._project.code:
            self._compare_code(path, cause)
            return
        # Wider than is_packaged: an older recording may have passed over any folder named so.
        if "-packages/" in path and not (readers or _is_prose(path)):
            raise EveryTest(f"{cause.text}, and installed packages are not observed")
        is_output = any(f"{path}/".startswith(f"{each}/") for each in self._present.outputs)
        if self._present.builds and not (_is_prose(path) or _is_test_file(name) or is_output):
            raise EveryTest(f"{cause.text}, and the suite's setup command may read it")
        if name.endswith((".py", ".so")):
            self._compare_unused_module(path, cause)
        elif not (_is_prose(path) or is_output):
            self._compare_data(path, bool(readers), cause)
        if is_new and (name.startswith("test") or _suffix(path) in self._suffixes()):
            self.same_collection = False

    def _suffixes(self) -> set[str]:
        return {".py", *map(_suffix, self._project.test_files)}

    def _compare_code(self, path: str, cause: Cause) -> None:
        old = self._project.outline(path)
        if old is None:
            raise EveryTest(f"{cause.text}, and its recorded text is not in git, or does not parse")
        if path not in self._now and path not in self._project.test_files:
            raise EveryTest(f"{cause.text}, and it was imported")
        self._compare_outlines(path, old, cause)

    def _compare_outlines(self, path: str, old: Outline, cause: Cause) -> None:
        source = self._present.read(path) if path in self._now else b""
        try:
            new = Outline(b"(" if source is None else source, check=True)
        except SyntaxError:
            raise EveryTest(f"{cause.text}, and the driver's Python cannot compile it") from None
        if CodeChange(self._project, self._effects, self._now, path, old, new).tell():
            self.same_collection = False
        for number in self._of_path[InputKind.SOURCE, path]:
            before = old.function_of(self._inputs[number])
            after = before and new.functions.get(before.name)
            if not (before and after and before.text == after.text):
                self._effects.of_inputs([number], Cause(f"{cause.text} in source that is read"))

    def _compare_unused_module(self, path: str, cause: Cause) -> None:
        """It matters if it was looked for, if it makes a package, or if it holds new tests."""
        looked_for, is_new = self._project.looked_for, path not in self._then
        folder, name = module_name(path)
        on_path = posixpath.join(folder, "__init__.py") not in self._now
        found = (folder, name) in looked_for or (is_new and on_path and ("", name) in looked_for)
        start = posixpath.dirname(path) + "/"
        if found or (path.endswith("__init__.py") and self._has_code_in(start.lstrip("/"))):
            raise EveryTest(f"{cause.text}, and a module of that name was looked for")
        for above in _folders_above(path)[:-1] if is_new else ():
            folder, name = posixpath.split(above)
            wanted = not looked_for.isdisjoint({(folder, name), ("", name)})
            if wanted and not any(each.startswith(f"{above}/") for each in self._then):
                raise EveryTest(f"{above}/ is new, and a module of that name was looked for")
        if is_new and _is_test_file(posixpath.basename(path)):
            self._compare_outlines(path, Outline(b""), cause)

    def _has_code_in(self, start: str) -> bool:
        return any(path.startswith(start) for path in self._project.code)

    def _compare_data(self, path: str, was_read: bool, cause: Cause) -> None:
        """Native code reads files unseen, so a file that nobody was seen to read counts for all."""
        suffix, above = _suffix(path), self._project.recording.above
        needle = re.escape(posixpath.basename(path.rstrip("/")))
        if path in self._then and not was_read:
            if suffix != ".txt":
                raise EveryTest(f"{cause.text}, and native code may read it unseen")
            needle += r"|(?<!\w)\.txt|%s\.txt"
            self._effects.of_inputs(
                self._of_path[InputKind.LISTING, _folders_above(path)[0]], cause
            )
        alike = self._project.by_kind[InputKind.CONTENT]
        readers = {r for n in alike if _suffix(self._inputs[n].path) == suffix for r in above[n]}
        named = Cause(f"{cause.text}, and the test's code names it")
        self._effects.of_file_name(re.compile(rf"(?<![\w.-])({needle})(?!\w)"), readers, named)

    def _compare_folders(self) -> None:
        """A path that comes or goes may take the folders above it along."""
        moved = [
            p for p in self._changed if p.endswith("/") or (p in self._then) != (p in self._now)
        ]
        then, now = (_with_folders(files) if moved else set() for files in (self._then, self._now))
        for path in sorted(then ^ now):
            cause = Cause(f"{path} {'is new' if path in now else 'is gone'}, and was looked for")
            self._effects.of_inputs(self._of_path[InputKind.PRESENCE, path], cause)
            self._effects.of_inputs(self._of_path[InputKind.LISTING, path], cause)
            cause = Cause(f"{path} {'is new' if path in now else 'is gone'}, in a listed folder")
            self._effects.of_inputs(
                self._of_path[InputKind.LISTING, _folders_above(path)[0]], cause
            )
        looks = [
            n for k in (InputKind.PRESENCE, InputKind.LISTING) for n in self._project.by_kind[k]
        ]
        for folder in (path for path in moved if path.endswith("/")):
            inside = [
                n for n in looks if f"{self._inputs[n].path}/".startswith(folder.lstrip("./"))
            ]
            self._effects.of_inputs(inside, Cause(f"{folder} has changed"))

    def _note_what_cannot_be_compared(self) -> None:
        present, ignored = self._present, self._project.recording.ignored
        rebuilt = present.builds and not all(map(_is_prose, self._changed))
        for number, (kind, path, name, _) in enumerate(self._inputs):
            is_file = kind in (InputKind.CODE, InputKind.CONTENT)
            why = None
            if kind is InputKind.UNSEEN:
                why = f"its code {name}"
            elif kind is InputKind.OUTSIDE and name not in present.outside.get(path, ()):
                why = f"{path}, outside the project, has changed"
            elif kind is InputKind.KERNEL and name in present.retuned:
                why = f"a later run has tuned the kernel {name}"
            elif is_file or (kind is InputKind.LIBRARY and not present.builds):
                entry = self._entry(path)
                if entry is None and (rebuilt or not present.builds):
                    why = f"it uses {path}, which is not among the files that are compared"
                elif is_file and rebuilt and entry in ignored:
                    why = f"it uses {path}, which the suite's setup command may make anew"
            if why:
                self._effects.of_inputs([number], Cause(why))


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1]


def _folders_above(path: str) -> list[str]:
    """For a/b/c, these are a/b, a and the root, which is a dot."""
    parts = path.rstrip("/").split("/")
    return [*("/".join(parts[:length]) for length in range(len(parts) - 1, 0, -1)), "."]


def _with_folders(files: Collection[str]) -> set[str]:
    return {each for path in files for each in (path.rstrip("/"), *_folders_above(path))}
