"""Whose a file is: the project's, an installed package's, the test runner's, or nobody's."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
import sysconfig
import zlib
from enum import Enum, auto
from os import listdir  # bound here, since the recorder and tests replace them
from os import stat as status_of
from os.path import realpath
from pathlib import Path

from gpumatrix.plugin.packages import is_packaged

_OWN = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/"
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/var/run/")
_is_runner = re.compile(r"/(_pytest/(?!_py/|pytester)|pluggy/|coverage/|pytest_cov/)").search
# Their files, processes and libraries follow from the kernels and from the installed packages.
_is_toolchain = re.compile(r"/(triton|torch/(_inductor|_dynamo|cuda|backends))/").search
_is_compiled_kernel = re.compile(
    r"/(\.triton|torchinductor_[^/]*)/|/(__triton_launcher|cuda_utils|hip_utils)\.[^/]*so$"
).search
# The packages of the runner and the toolchain. A folder elsewhere may merely be named so.
_TOOLS = frozenset({"_pytest", "pluggy", "coverage", "pytest_cov", "triton", "torch"})
_is_reflection = re.compile(
    r"(^<frozen |/)(importlib/metadata/.*|(inspect|linecache|platform|uuid|ctypes/util)(\.py|>))$"
).search
_is_importer = re.compile(r"^<frozen (importlib\._boot|zipimport)|/importlib/_bootstrap").search
is_library = re.compile(r"\.so(\.\d+)*$").search
_WHOLLY_READ = 4 << 20
_SAMPLE = 1 << 16


class Origin(Enum):
    """Where a piece of Python code comes from."""

    PROJECT = auto()
    RUNNER = auto()  # pytest, gpumatrix, and what looks at code or at the machine
    IMPORTER = auto()
    STANDARD = auto()
    TOOLCHAIN = auto()
    PACKAGE = auto()
    OUTSIDE = auto()  # neither in the project nor installed, such as another editable checkout


class Origins:
    def __init__(self, root: str) -> None:
        self._roots = tuple({f"{root}/", f"{realpath(root)}/"})
        self._standard = (sysconfig.get_path("stdlib") + "/", os.path.dirname(os.__file__) + "/")
        homes = {sys.prefix, sys.base_prefix}
        homes |= {entry for entry in sys.path if not self._inside(entry) and _has_packages(entry)}
        # A Python in /usr does not make all of /usr its own.
        homes = {home for home in homes if not f"{root}/".startswith(f"{home}/")} - {"/usr"}
        self._installed = (_OWN, *self._standard, *(f"{home}/" for home in homes))
        #: Folders that must exist. ``inspect`` looks at each of them once for every module.
        self.above_packages = {str(f) for home in self._installed for f in Path(home, "_").parents}
        self._scratch: list[str] = []  # folders whose files a run makes for itself

    def in_project(self, path: str) -> str | None:
        """From the root, for an absolute and normal path that lies in the project."""
        root = None if self.is_installed(path) else self._inside(path)
        return None if root is None else path[len(root) :] or "."

    def is_installed(self, path: str) -> bool:
        return is_packaged(path) or f"{path}/".startswith(self._installed)

    def is_incidental(self, path: str) -> bool:
        """For a path outside the project: whether no result can be said to depend on it."""
        folder = f"{path}/"
        above = any(root.startswith(folder) for root in self._roots)
        return above or folder.startswith((*_SYSTEM, *self._scratch)) or self.is_installed(path)

    def is_generated(self, path: str) -> bool:
        """For code or a library outside the project: whether it is incidental, or a kernel's."""
        return self.is_incidental(path) or bool(_is_compiled_kernel(path))

    def is_outside(self, filename: str) -> bool:
        """For code that is not the project's: whether it is, say, another checkout's."""
        return os.path.isabs(filename) and not self.is_generated(filename)

    def add_scratch(self, folder: str) -> None:
        self._scratch.append(f"{folder}/")

    def of_code(self, filename: str, module: str) -> Origin:
        if filename.startswith(_OWN):
            return Origin.RUNNER
        if not filename.startswith("<") and self.in_project(os.path.abspath(filename)):
            return Origin.PROJECT
        is_outside = self.is_outside(filename)
        if is_outside and module.partition(".")[0] not in _TOOLS:
            return Origin.OUTSIDE
        if _is_importer(filename):
            return Origin.IMPORTER
        is_standard = filename.startswith(("<", *self._standard)) and not is_packaged(filename)
        if _is_runner(filename) or (is_standard and _is_reflection(filename)):
            return Origin.RUNNER
        if is_standard or "/_pytest/_py/" in filename:
            return Origin.STANDARD
        if _is_toolchain(filename):
            return Origin.TOOLCHAIN
        return Origin.OUTSIDE if is_outside else Origin.PACKAGE

    def _inside(self, path: str) -> str | None:
        return next((root for root in self._roots if f"{path}/".startswith(root)), None)


def _has_packages(folder: str) -> bool:
    with contextlib.suppress(OSError):
        return any(name.endswith(".dist-info") for name in listdir(folder))
    return False


def state_of(path: str) -> str:
    """What lies at a path outside the project, to be compared later. "folder/" lists a folder.

    A large file goes by its size and its ends and, unless it is a library, by its time of change.
    """
    try:
        status = status_of(path)
        if path.endswith("/"):
            return f"{zlib.crc32(ascii(sorted(listdir(path))).encode()):08x}"
        if not stat.S_ISREG(status.st_mode):
            return "present"
        with open(path, "rb") as file:
            if status.st_size <= _WHOLLY_READ:
                return f"{status.st_size} {zlib.crc32(file.read()):08x}"
            head = file.read(_SAMPLE)
            file.seek(-_SAMPLE, os.SEEK_END)
            changed = 0 if is_library(path) else status.st_mtime_ns
            return f"{status.st_size} {zlib.crc32(head + file.read()):08x} {changed}"
    except (OSError, ValueError):
        return "absent"
