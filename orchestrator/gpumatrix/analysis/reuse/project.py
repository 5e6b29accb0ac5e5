"""The project as it was recorded: its code, and how the recorded inputs lie in it."""

from __future__ import annotations

import ast
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from gpumatrix.analysis.reuse.outline import Function, Outline
from gpumatrix.model.inputs import MODULE_CODE, InputKind, Recording
from gpumatrix.text import file_of

_RAN = (InputKind.CODE, InputKind.KERNEL)
_WORD = re.compile(r"\w+")
_IMPORTS_ANYTHING = frozenset(
    {"import_module", "__import__", "pkgutil", "runpy", "spec_from_file_location", "entry_points"}
)


def module_name(path: str) -> tuple[str, str]:
    """The folder in which a file is imported, and the name."""
    folder, name = posixpath.split(path)
    return posixpath.split(folder) if name == "__init__.py" else (folder, name.partition(".")[0])


class RecordedProject:
    """``read`` gives a file as it was recorded, or None. Files are parsed only when needed."""

    def __init__(self, recording: Recording, read: Callable[[str], bytes | None]) -> None:
        self.recording, self._read = recording, read
        self.by_kind: dict[InputKind, list[int]] = defaultdict(list)
        #: For each Python file that was imported or run, its code that ran.
        self.code: dict[str, list[int]] = {}
        for number, one in enumerate(recording.inputs):
            self.by_kind[one.kind].append(number)
            if one.kind in _RAN:
                self.code.setdefault(one.path, []).append(number)
        self._sources: dict[str, bytes | None] = {}
        self._outlines: dict[str, Outline | None] = {}
        self._functions: dict[int, Function | None] = {}
        self._inputs: dict[Function, list[int]] = defaultdict(list)

    def source(self, path: str) -> bytes | None:
        if path not in self._sources:
            self._sources[path] = self._read(path)
        return self._sources[path]

    def outline(self, path: str) -> Outline | None:
        """None for a file that cannot be read or parsed."""
        if path not in self._outlines:
            source = self.source(path)
            try:
                outline = self._outlines[path] = None if source is None else Outline(source)
            except SyntaxError:
                outline = self._outlines[path] = None
            for number in self.code.get(path, ()) if outline else ():
                code = self.recording.inputs[number]
                function = outline and code.name != MODULE_CODE and outline.function_of(code)
                if function:
                    self._functions[number] = function
                    self._inputs[function].append(number)
        return self._outlines[path]

    def function_of(self, number: int) -> Function | None:
        if (one := self.recording.inputs[number]).kind in _RAN and one.name != MODULE_CODE:
            self.outline(one.path)
        return self._functions.get(number)

    def inputs_of(self, function: Function) -> list[int]:
        """Empty for a function that was never seen to run."""
        return self._inputs.get(function, [])

    def file_of_test(self, test: str) -> str:
        return posixpath.normpath(posixpath.join(self.recording.rootdir, file_of(test)))

    @cached_property
    def test_files(self) -> set[str]:
        return set(map(self.file_of_test, {file_of(test) for test in self.recording.collected}))

    @cached_property
    def modules(self) -> dict[str, int]:
        """The input that stands for the import of each file."""
        inputs = self.recording.inputs
        code = self.by_kind[InputKind.CODE]
        return {inputs[n].path: n for n in code if inputs[n].name == MODULE_CODE}

    @cached_property
    def plugins(self) -> set[str]:
        """Files that pytest itself imported, and that hold no tests: any test may use them."""
        above = self.recording.above
        roots = {path for path, number in self.modules.items() if above[number] <= {0}}
        conftests = {path for path in self.code if posixpath.basename(path) == "conftest.py"}
        return (roots - self.test_files) | conftests

    @cached_property
    def looked_for(self) -> set[tuple[str, str]]:
        """Modules, each by a package's folder and a name. The folder is empty for the path."""
        inputs = self.recording.inputs
        return {(inputs[n].path, inputs[n].name) for n in self.by_kind[InputKind.IMPORT]}

    def files_with(self, word: str) -> list[str]:
        """A file that cannot be read may hold any word."""
        return [path for path, words in self._words.items() if words is None or word in words]

    def importers(self, path: str) -> set[str]:
        """The file, and all that may import it, directly or not. Any mention counts."""
        found, waiting = {path}, [path]
        anything = {each for word in _IMPORTS_ANYTHING for each in self.files_with(word)}
        while waiting:
            current = waiting.pop()
            more = {*anything, *self.files_with(module_name(current)[1])}
            if current.endswith("/__init__.py"):
                more.update(p for p in self.code if p.startswith(posixpath.dirname(current) + "/"))
            if current in self.modules:
                above = self.recording.above[self.modules[current]] - {0}
                more.update(self.recording.inputs[number].path for number in above)
            waiting += more - found
            found |= more
        return found

    def imported_by(self, code: Outline | Function, files: Collection[str]) -> set[str]:
        """Those of ``files`` that its imports may name, and the packages from elsewhere."""
        homes = defaultdict(list)
        for path in files:
            if path.endswith(".py"):
                folder, name = module_name(path)
                homes[name].append((posixpath.basename(folder), path))
        found = set()
        for node in code.imports:
            for parts in _names_of(node):
                if parts[0] and parts[0] not in sys.stdlib_module_names:
                    found.add(parts[0])
                for before, name in zip(["", *parts], parts, strict=False):
                    found.update(p for folder, p in homes[name] if before in ("", folder))
        return found

    @cached_property
    def _words(self) -> dict[str, frozenset[str] | None]:
        return {path: _words_of(self.source(path)) for path in self.code}


def _words_of(source: bytes | None) -> frozenset[str] | None:
    return None if source is None else frozenset(_WORD.findall(source.decode(errors="replace")))


def _names_of(node: ast.Import | ast.ImportFrom) -> Iterator[list[str]]:
    """Each in its parts. A relative one begins with an empty part."""
    start: Iterable[str] = ()
    if isinstance(node, ast.ImportFrom):
        start = [""] * bool(node.level) + (node.module.split(".") if node.module else [])
    return ([*start, *alias.name.split(".")] for alias in node.names)
