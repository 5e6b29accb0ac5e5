"""The files that a controller writes: reports for the driver, and set-up for other nodes."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpumatrix.model.controller import ReportFile, ReportFormat
from gpumatrix.model.files import File
from gpumatrix.node.process import files

_LIMIT = 100 << 20
_MOST_FILES = 20_000
_CACHES = frozenset({".git", ".gpumatrix", ".hypothesis", ".pytest_cache", "__pycache__"})
# The options that name a report which the driver can join with those of other targets.
_JOINABLE = {
    "xmlpath": ReportFormat.JUNIT,
    "htmlpath": ReportFormat.HTML,
    "benchmark_json": ReportFormat.BENCHMARKS,
}
_TEXT = (".xml", ".json", ".jsonl", ".lcov", ".info", ".md", ".txt")

#: Files with their modes.
Made = list[tuple[str, bytes, int]]


class ReportFiles:
    """Finds what plugins and conftests write while tests run and after them.

    ``root`` is the tree here and ``project`` the same on the driver's machine.
    """

    def __init__(self, scratch: Path, root: str, project: str) -> None:
        self._scratch, self._root, self._project = scratch, root, project
        self._diverted: dict[Path, tuple[ReportFormat, str]] = {}
        self._named: dict[str, str] = {}
        self._opened: dict[str, object] = {}  # with its state when the session had started

    def watch(self) -> None:
        sys.addaudithook(self._on_event)

    def divert(self, config: Any) -> None:
        """Several targets are given the same path, so each writes in a folder of its own."""
        for name, format in _JOINABLE.items():
            if given := getattr(config.option, name, None):
                path = given.name if hasattr(given, "write") else os.fspath(given)
                own = self._scratch / name / os.path.basename(os.path.expandvars(path))
                own.parent.mkdir(parents=True)
                self._diverted[own] = (format, path)
                value = own.open("wb") if hasattr(given, "write") else type(given)(own)
                setattr(config.option, name, value)
        arguments = [*config.invocation_params.args, *config.getini("addopts")]
        arguments += shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
        words = (word for argument in arguments for word in re.split("[=:]", argument))
        self._named = {os.path.abspath(w): w for w in words if w.startswith(("/", "../"))}

    def session_started(self) -> None:
        """What was written up to here is set-up, and stays on the node."""
        self._opened.update({path: _state(path) for path in list(self._opened)})

    def as_on_the_driver(self, text: str) -> str:
        for own, (_, given) in self._diverted.items():
            text = text.replace(own.as_uri(), given).replace(str(own), given)
        return text.replace(self._root, self._project)

    def gather(self) -> Iterator[ReportFile]:
        for own, (format, given) in self._diverted.items():
            if own.exists() and own.stat().st_size:
                found = files.gather(own.parent, limit=_LIMIT, most=_MOST_FILES)
                yield ReportFile(format, given, found)
        room = _LIMIT
        for path, state in sorted(self._opened.items()):
            name = self._name_of(path)
            if name and os.path.isfile(path) and _state(path) != state:
                (file,) = files.read(os.path.dirname(path), [os.path.basename(path)], limit=room)
                room -= len(file.data or b"")
                yield ReportFile(ReportFormat.OTHER, name, (self._with_project_paths(file),))

    def _with_project_paths(self, file: File) -> File:
        if file.data is None or not file.name.endswith(_TEXT):
            return file
        data = file.data.replace(os.fsencode(self._root), os.fsencode(self._project))
        return File(file.name, len(data), data)

    def _name_of(self, path: str) -> str | None:
        """Only files of the project, and those that the arguments name, belong to the driver."""
        if _CACHES.intersection(path.split(os.sep)[self._root.count(os.sep) + 1 :]):
            return None
        if path.startswith(f"{self._scratch.parent}/"):
            return None
        for place, name in [(self._root, "."), *self._named.items()]:
            if f"{path}/".startswith(f"{place}/"):
                return os.path.normpath(name + path[len(place) :])
        return None

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            path = arguments[0]
        elif event == "os.rename":
            path = arguments[1]
        else:
            return
        if not isinstance(path, int):
            with contextlib.suppress(OSError):
                self._opened.setdefault(os.path.abspath(os.fsdecode(path)), None)


def _state(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def made_between(root: str, start: float, end: float) -> tuple[Made, list[str]]:
    """The files of a tree that changed in that time, and the names of those that are too much."""
    names = []
    for folder, inner, leaves in os.walk(root):
        inner[:] = [name for name in inner if name not in _CACHES]
        for path in (os.path.join(folder, leaf) for leaf in leaves):
            with contextlib.suppress(OSError):
                if start <= os.lstat(path).st_ctime <= end:
                    names.append(os.path.relpath(path, root))
    found = files.read(root, names, limit=_LIMIT, most=_MOST_FILES)
    made = [
        (file.name, file.data, os.stat(f"{root}/{file.name}").st_mode)
        for file in found
        if file.data is not None
    ]
    return made, [file.name for file in found if file.data is None]


def lay(made: Made, root: str) -> None:
    """Put into this node's tree what the controller has made in its own."""
    for name, data, mode in made:
        path = Path(root, name)
        if not (path.is_file() and path.read_bytes() == data):
            files.write([File(name, len(data), data)], root)
        path.chmod(mode)
