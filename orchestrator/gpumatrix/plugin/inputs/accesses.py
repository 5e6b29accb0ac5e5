"""Sees files being read or looked for, libraries being loaded, and processes being started."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import pathlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from os.path import abspath, isdir, isfile, realpath
from types import CodeType, FrameType
from typing import Any

from gpumatrix.model.inputs import Input, InputKind
from gpumatrix.plugin.inputs.origins import Origin, is_library
from gpumatrix.plugin.inputs.trace import Trace
from gpumatrix.plugin.packages import is_packaged

_PROCESSES = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty")
_CONNECTIONS = ("socket.connect", "socket.sendto")
_LOOKS = ("stat", "lstat", "access")  # these raise no audit event
_READS = frozenset({"open", "os.listdir", "os.scandir"})  # events that begin with a path
_PLAIN_PATHS = (str, pathlib.PosixPath)
_CAPABILITIES = ("fd", "dir_fd", "follow_symlinks", "effective_ids")
_is_in_hidden_folder = re.compile(r"\.[^/]+/").match
_mapped_files = re.compile(rb"/.*").findall  # no earlier field of a line has a slash
_FOR_ALL = ""  # stands for a writer whose files all later tests are known to depend on


class Accesses:
    """Hooks that last as long as the process."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._origins = trace, trace.origins
        self._own = self._shared = "//"  # no normal path starts so
        self._is_stopped = False
        #: The test that is running; empty during collection and in wider fixtures.
        self.writer = _FOR_ALL
        self._written: dict[str, str] = {}
        self._libraries: set[str] = set()
        self._loaded = True

    def start(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "exec": self._executed,
            "open": self._opened,
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "os.rename": self._renamed,
            "sqlite3.connect": self._read,
            "tempfile.mkdtemp": lambda frame, path: self._origins.add_scratch(os.fsdecode(path)),
            "ctypes.dlopen": self._loading,
            "import": self._importing,
            **dict.fromkeys(_PROCESSES, functools.partial(self._unseen, "starts a process")),
            **dict.fromkeys(_CONNECTIONS, functools.partial(self._unseen, "uses the network")),
        }

        def audit(event: str, arguments: tuple[object, ...]) -> None:
            if event in handlers and not (event in _READS and _is_plainly_packaged(arguments[0])):
                self._handle(handlers[event], arguments)

        self._handlers = handlers
        sys.addaudithook(audit)
        sys.meta_path.insert(0, self)
        for name in _LOOKS:
            self._wrap_look(name)
        # multiprocessing spawns through this function, without an event.
        spawner: Any = sys.modules.get("_posixsubprocess")
        spawner.fork_exec = self._observed(spawner.fork_exec, handlers["os.fork"])

    def leave_code_to_calls(self) -> None:
        del self._handlers["exec"]

    def begin_session(self, temporary: str) -> None:
        """``temporary`` is pytest's folder for this process."""
        self._own, self._shared = f"{temporary}/", f"{os.path.dirname(temporary)}/"
        sys.meta_path.remove(self)  # a finder that was added meanwhile would hide imports from it
        sys.meta_path.insert(0, self)

    def stop(self) -> None:
        """Python cannot remove an audit hook, and libraries have kept the wrappers."""
        self._is_stopped = True
        sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> None:
        """A finder that finds nothing. A new file can give, or shadow, what is looked for."""
        inside = [self._origins.in_project(abspath(folder)) for folder in _folders(path or ())]
        for folder in filter(None, inside) if path is not None else [""]:
            self._trace.note(Input(InputKind.IMPORT, folder, name.rpartition(".")[2]), None)

    def note_libraries(self) -> None:
        """A library stays loaded, so each one counts for the whole process."""
        if not self._loaded:
            return
        self._loaded = False
        with self._trace.unobserved(), open("/proc/self/maps", "rb") as maps:
            mapped = set(map(os.fsdecode, set(_mapped_files(maps.read()))))
        for path in filter(is_library, mapped - self._libraries):
            if inside := self._origins.in_project(path):
                self._trace.note(Input(InputKind.LIBRARY, inside), None)
            elif not self._origins.is_generated(path):
                self._trace.note_outside(path, None)
        self._libraries = mapped

    def _wrap_look(self, name: str) -> None:
        original = getattr(os, name)
        wrapper = self._observed(original, self._looked_for)
        wrapper.__module__ = "os"
        setattr(os, name, wrapper)
        for capability in _CAPABILITIES:
            if original in (able := getattr(os, f"supports_{capability}")):
                able.add(wrapper)
        # Python 3.10's pathlib and 3.13's glob have kept the originals.
        for holder in (vars(pathlib).get("_NormalAccessor"), vars(glob).get("_StringGlobber")):
            if getattr(holder, name, None) is original:
                setattr(holder, name, staticmethod(wrapper))

    def _observed(self, original: Any, handler: Callable[..., None]) -> Callable[..., object]:
        always_there = self._origins.above_packages

        @functools.wraps(original)
        def wrapper(*arguments: object, **options: object) -> object:
            first = arguments[0] if arguments else options.get("path")
            if not ((type(first) is str and first in always_there) or _is_plainly_packaged(first)):
                self._handle(handler, (first,))
            return original(*arguments, **options)

        return wrapper

    def _handle(self, handler: Callable[..., None], arguments: tuple[object, ...]) -> None:
        local = self._trace.local
        if local.busy or self._is_stopped:
            return
        local.busy = True
        try:
            handler(sys._getframe(2), *arguments)
        except (OSError, ValueError, TypeError):
            pass  # the call itself is about to fail on that path, and will say why
        finally:
            local.busy = False

    def _executed(self, frame: FrameType, code: CodeType) -> None:
        file = code.co_filename
        if _is_plainly_packaged(file) or file.startswith("<"):
            return
        if self._origins.in_project(path := abspath(file)) or self._origins.is_outside(file):
            self._note_with_target(InputKind.CONTENT, path, None)

    def _opened(self, frame: FrameType, path: Any, mode: object, flags: int) -> None:
        if isinstance(path, int):
            return
        writes = flags & os.O_ACCMODE != os.O_RDONLY
        if not (writes and flags & (os.O_TRUNC | os.O_EXCL)):
            self._read(frame, path)
        if writes:
            self._written[abspath(os.fsdecode(path))] = self.writer

    def _renamed(self, frame: FrameType, old: Any, new: Any, *rest: object) -> None:
        self._read(frame, old)
        self._written[abspath(os.fsdecode(new))] = self.writer

    def _read(self, frame: FrameType, path: Any) -> None:
        self._met(InputKind.CONTENT, path, frame)

    def _listed(self, frame: FrameType, path: Any) -> None:
        self._met(InputKind.LISTING, "." if path is None else path, frame)

    def _looked_for(self, frame: FrameType, path: Any) -> None:
        self._met(InputKind.PRESENCE, path, frame)

    def _loading(self, frame: FrameType, path: Any) -> None:
        self._loaded = True
        if path is not None and "/" in os.fsdecode(path) and not isfile(path):
            self._looked_for(frame, path)

    def _importing(self, frame: FrameType, module: str, file: str | None, *rest: object) -> None:
        self._loaded |= file is not None  # only an extension comes with its file

    def _unseen(self, what: str, frame: FrameType, *arguments: object) -> None:
        nearest, trusted = self._actor(frame)
        if not trusted and nearest is not Origin.RUNNER:
            self._trace.note(Input(InputKind.UNSEEN, name=what), frame)

    def _met(self, kind: InputKind, given: Any, frame: FrameType) -> None:
        path = abspath(os.fsdecode(given))
        if "/__pycache__" in path or self._origins.is_installed(path):
            return
        nearest, trusted = self._actor(frame)
        is_data = kind is InputKind.CONTENT and not path.endswith((".py", ".pyc"))
        # pytest takes arguments from a file, by @FILE.
        is_runner = nearest is Origin.RUNNER and frame.f_globals.get("__name__") != "argparse"
        if is_runner or (nearest is Origin.IMPORTER and not is_data):
            return
        inside = self._origins.in_project(path)
        if trusted and (inside is None or _is_in_hidden_folder(inside)):
            return
        writer = self._written.get(path)
        foreign = writer is None and path.startswith(self._shared) and not isdir(path)
        if writer not in (None, _FOR_ALL, self.writer) or (foreign and self._own not in f"{path}/"):
            self._trace.note(Input(InputKind.UNSEEN, name="uses a file of another test's"), frame)
        elif writer is None:
            self._note_with_target(kind, path, frame)

    def _note_with_target(self, kind: InputKind, path: str, frame: FrameType | None) -> None:
        """A link and what it leads to can each change."""
        for each in {path, realpath(path)}:
            self._note(kind, each, frame)

    def _note(self, kind: InputKind, path: str, frame: FrameType | None) -> None:
        inside = self._origins.in_project(path)
        if inside is None:
            if self._origins.is_incidental(path):
                return
            if kind is InputKind.LISTING:
                self._trace.note_outside(f"{path}/", frame)
            elif not isdir(path):
                self._trace.note_outside(path, frame)
            return
        if kind is not InputKind.LISTING:
            # A look at a data file often precedes a read by native code.
            is_read = isfile(path) and (kind is InputKind.CONTENT or not path.endswith(".py"))
            kind = InputKind.CONTENT if is_read else InputKind.PRESENCE
        self._trace.note(Input(kind, inside), frame)

    def _actor(self, frame: FrameType) -> tuple[Origin | None, bool]:
        """Whose code does this, and whether it follows from the installed packages alone.

        That holds for a toolchain's work, a package's import, and a plugin's own set-up.
        """
        nearest, trusted = None, False
        for each in _upwards(frame):
            origin = self._trace.origin(each.f_code.co_filename, each.f_globals)
            if origin is not Origin.STANDARD:
                nearest = nearest or origin
            if origin in (Origin.PROJECT, Origin.RUNNER, Origin.IMPORTER):
                trusted |= origin is Origin.RUNNER and not self._trace.in_test
                break
            trusted |= origin is Origin.TOOLCHAIN or (
                each.f_code.co_name == "<module>" and origin is not Origin.OUTSIDE
            )
        return nearest, trusted


def _is_plainly_packaged(path: object) -> bool:
    """Most of all accesses are to installed packages, so they are told apart before other work."""
    return type(path) in _PLAIN_PATHS and is_packaged(text := str(path)) and "/.." not in text


def _upwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _folders(path: Sequence[str]) -> list[str]:
    with contextlib.suppress(TypeError, KeyError):  # not every package's path is a list
        return [folder for folder in path if isinstance(folder, str)]
    return []
