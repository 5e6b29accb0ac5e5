"""A process that answers one question about a tree's kernels, with no device, on all cores."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import json
import multiprocessing
import os
import pickle
import re
import signal
import sys
import tempfile
import time
from collections import deque
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from gpumatrix.model.compiled import Build, Card, CompileChoices, ReadSources, Sources, Status
from gpumatrix.node.process import reaper
from gpumatrix.plugin.triton.support import unmet

_LONGEST_COMPILATION = 600
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGILL, signal.SIGFPE)
_KEPT_SECONDS = 30 * 86400
# LLVM only prints some errors, such as PTX in a kernel for AMD, and Triton then gives a binary.
_LLVM_ERROR = re.compile(r"^(?:<inline asm>[:\d]* |LLVM )?error: (.{1,300})", re.M | re.I)
_ANY_ERROR = re.compile(r"\berror: (.{1,300})")


def main() -> None:
    """``FILE``, in the tree's root. The answer replaces the pickled question in it."""
    reaper.die_with_parent()
    file, root = Path(sys.argv[1]), Path.cwd()
    version = importlib.import_module("triton").__version__
    from gpumatrix.plugin.triton import ahead, declarations

    if missing := unmet(ahead.NEEDS):
        sys.exit(f"Triton {version} differs from those that gpumatrix knows: {missing}")
    question = pickle.loads(file.read_bytes())
    answer: object
    if isinstance(question, ReadSources):
        functions, files = question
        kernels = {each: declarations.read_kernel(each, root, files) for each in functions}
        answer = Sources(version, kernels, declarations.definitions_in(files, root))
    else:
        answer = _Builder(ahead.Compiler(root), question, file.parent).build_all()
    file.write_bytes(pickle.dumps(answer))


class _Builder:
    """The cache keeps only the figures: a binary for a card that is not here is of no use."""

    def __init__(self, compiler: Any, asked: CompileChoices, scratch: Path) -> None:
        self._compiler, self._asked, self._scratch = compiler, asked, scratch
        self._cache = Path(asked.cache, "figures-2")
        self._builds: list[list[Build]] = [[] for _ in asked.choices]
        self._waiting = deque(range(len(asked.choices)))
        self._running: dict[Any, tuple[Any, int, Path, tuple[str, ...]]] = {}

    def build_all(self) -> list[list[Build]]:
        cores = len(os.sched_getaffinity(0))
        while self._waiting or self._running:
            while self._waiting and len(self._running) < cores:
                self._begin(self._waiting.popleft())
            for pipe in wait(list(self._running)) if self._running else ():
                self._finish(pipe)
        with contextlib.suppress(OSError):
            for file in self._cache.iterdir():
                if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    file.unlink()
        return self._builds

    def _begin(self, number: int) -> None:
        from gpumatrix.plugin.triton import other_cards

        card, configs = self._asked.choices[number]
        try:
            target = other_cards.target_of(card)
            record, translated = other_cards.translate(configs[len(self._builds[number])], target)
            prepared = self._compiler.prepare(record, target)
        except Exception as error:
            self._add(number, Build(Status.NOT_CHECKED, str(error) or repr(error)))
            return
        file = self._cache / hashlib.sha256(f"{prepared.entry.name} {card}".encode()).hexdigest()
        try:
            status, *figures = json.loads(file.read_bytes())
            known = Build(Status(status), *figures)
        except (OSError, ValueError, TypeError):
            reader, writer = multiprocessing.Pipe(duplex=False)
            fork = multiprocessing.get_context("fork").Process
            process = fork(target=self._compile, args=(prepared, card, number, writer), daemon=True)
            self._log(number).write_bytes(b"")
            process.start()
            writer.close()
            self._running[reader] = process, number, file, translated
        else:
            self._add(number, known._replace(translated=translated, cached=True))

    def _compile(self, prepared: Any, card: Card, number: int, pipe: Connection) -> None:
        from gpumatrix.plugin.triton import other_cards

        reaper.die_with_parent()
        signal.alarm(_LONGEST_COMPILATION)
        with self._log(number).open("wb") as log:
            os.dup2(log.fileno(), 2)
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            os.environ["TRITON_CACHE_DIR"] = tempfile.tempdir = folder
            built = other_cards.build(self._compiler, prepared, card)
        pipe.send(built)

    def _finish(self, pipe: Any) -> None:
        process, number, file, translated = self._running.pop(pipe)
        built = None
        with pipe, contextlib.suppress(EOFError):
            built = pipe.recv()
        process.join()
        log = self._log(number).read_text(errors="replace")
        if built and built.status is Status.DOES_NOT_COMPILE and (said := _ANY_ERROR.search(log)):
            built = built._replace(problem=f"{built.problem}: {said[1]}")
        elif said := _LLVM_ERROR.search(log):
            built = Build(Status.DOES_NOT_COMPILE, said[1], ends_tuning=True)
        elif built is None and -process.exitcode in _CRASHES:
            problem = f"the compiler crashes with {signal.Signals(-process.exitcode).name}"
            built = Build(Status.DOES_NOT_COMPILE, problem, ends_tuning=True)
        elif built is None and -process.exitcode == signal.SIGALRM:
            built = Build(Status.NOT_CHECKED, f"compiling took over {_LONGEST_COMPILATION} s")
        elif built is None:
            built = Build(Status.NOT_CHECKED, f"the compiler ended with status {process.exitcode}")
        elif built.status in (Status.FITS, Status.TOO_LARGE):  # an error may be this machine's
            with contextlib.suppress(OSError):
                self._cache.mkdir(exist_ok=True)
                file.write_text(json.dumps(built))
        self._add(number, built._replace(translated=translated))

    def _log(self, number: int) -> Path:
        return self._scratch / f"{number}.log"

    def _add(self, number: int, built: Build) -> None:
        builds = self._builds[number]
        builds.append(built)
        is_enough = built.status is Status.FITS and not self._asked.every_config
        is_over = built.ends_tuning or built.status is Status.NOT_CHECKED
        if not (is_enough or is_over) and len(builds) < len(self._asked.choices[number].configs):
            self._waiting.appendleft(number)
