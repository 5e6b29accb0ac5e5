"""Sees the project's functions being called, and the few calls of libraries that tell of more."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, MethodType, TracebackType
from typing import Any

from gpumatrix.model.inputs import Input, InputKind
from gpumatrix.plugin.inputs.kernels import Kernels
from gpumatrix.plugin.inputs.origins import Origin
from gpumatrix.plugin.inputs.trace import Trace
from gpumatrix.plugin.on_import import when_imported

Handler = Callable[[CodeType, FrameType], None]

# These are part of a function that has already been seen.
_INLINE = frozenset({"<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"})
_FREE_TOOLS = (4, 3)  # the others are for debuggers, coverage, profilers and optimizers
_COMPILED = Input(InputKind.UNSEEN, name="uses torch.compile, which reads code and does not run it")


class Calls:
    """Uses ``sys.monitoring`` where there is one, and else the profiler's hook.

    Neither is the hook that coverage uses. With ``sys.monitoring``, each function of a library
    is reported once, and costs nothing afterwards.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        kernels = Kernels(trace)
        self._of_libraries: dict[str, dict[str, Handler]] = {
            "/triton/runtime/jit.py": {"run": kernels.launched, "_get_src": kernels.read},
            "/triton/runtime/interpreter.py": {"run": kernels.launched},
            "/triton/compiler/compiler.py": {"__init__": kernels.compiled},
            "/inspect.py": {"findsource": self._source_read},
            "/torch/_dynamo/eval_frame.py": {"compile_wrapper": self._compiled},
            "/torch/_dynamo/convert_frame.py": {"_compile": self._compiled},
        }
        # For each file: its handlers by the code's name, and that of all other code.
        self._handlers: dict[str, tuple[dict[str, Any], Handler | None]] = {}
        self._tool: int | None = None
        self._profiler = self._make_profiler()
        self._started = False

    @property
    def is_watching(self) -> bool:
        return self._started and (self._tool is not None or sys.getprofile() is self._profiler)

    def start(self) -> None:
        self._started = True
        monitoring: Any = getattr(sys, "monitoring", None)
        free = [tool for tool in _FREE_TOOLS if monitoring and not monitoring.get_tool(tool)]
        if free:
            self._tool, events = free[0], monitoring.events
            monitoring.use_tool_id(self._tool, "gpumatrix")
            for event in (events.PY_START, events.PY_RESUME):
                monitoring.register_callback(self._tool, event, self._make_monitor(monitoring))
            monitoring.set_events(self._tool, events.PY_START | events.PY_RESUME)
        else:
            threading.setprofile(self._profiler)
            sys.setprofile(self._profiler)
            when_imported("torch", self._follow_autograd)
            when_imported("triton", self._spare_the_compiler)

    def stop(self) -> None:
        if self._tool is not None:
            sys.monitoring.set_events(self._tool, 0)  # type: ignore[attr-defined]
        elif self.is_watching:
            threading.setprofile(None)
            sys.setprofile(None)
        self._started = False

    def _make_monitor(self, monitoring: Any) -> Callable[[CodeType, int], object]:
        handlers, learn, frame_at = self._handlers, self._learn, sys._getframe
        never_again = monitoring.DISABLE

        def monitor(code: CodeType, offset: int) -> object:
            frame = frame_at(1)
            named, other = handlers.get(code.co_filename) or learn(code, frame)
            if (handler := named.get(code.co_name, other)) is None:
                return never_again
            handler(code, frame)
            return None

        return monitor

    def _make_profiler(self) -> Callable[[FrameType, str, object], None]:
        handlers, learn = self._handlers, self._learn

        def profiler(frame: FrameType, event: str, argument: object) -> None:
            if event == "call":
                code = frame.f_code
                named, other = handlers.get(code.co_filename) or learn(code, frame)
                if (handler := named.get(code.co_name, other)) is not None:
                    handler(code, frame)

        return profiler

    def _learn(self, code: CodeType, frame: FrameType) -> tuple[dict[str, Any], Handler | None]:
        file = code.co_filename
        if self._trace.origin(file, frame.f_globals) is Origin.PROJECT:
            self._handlers[file] = (dict.fromkeys(_INLINE), self._trace.called)
        else:
            ends = (named for end, named in self._of_libraries.items() if file.endswith(end))
            self._handlers[file] = (next(ends, {}), None)
        return self._handlers[file]

    def _compiled(self, code: CodeType, frame: FrameType) -> None:
        self._trace.note(_COMPILED, frame)

    def _source_read(self, code: CodeType, frame: FrameType) -> None:
        """Triton reads each kernel when it is defined, which is no use of the kernel."""
        trace, reader = self._trace, frame.f_back
        while reader and reader.f_code.co_filename == code.co_filename:
            reader = reader.f_back
        subject = frame.f_locals.get("object")
        if reader is None or isinstance(subject, FrameType | TracebackType):
            return
        file = reader.f_code.co_filename
        if "/triton/runtime/" in file or trace.origin(file, reader.f_globals) is Origin.RUNNER:
            return
        if isinstance(subject, MethodType):
            subject = subject.__func__
        if isinstance(subject, FunctionType):
            if trace.origin(subject.__code__.co_filename, subject.__globals__) is Origin.PROJECT:
                trace.note(trace.of_code(InputKind.SOURCE, subject.__code__), frame)
            return
        with contextlib.suppress(TypeError, OSError, KeyError):
            if path := trace.origins.in_project(frame.f_globals["getfile"](subject)):
                trace.note(Input(InputKind.CONTENT, path), frame)

    def _follow_autograd(self) -> None:
        """On a GPU, backward passes run in threads that Python did not start."""
        node = getattr(sys.modules.get("torch.autograd.function"), "BackwardCFunction", None)
        for name in ("apply", "apply_boxed"):
            if original := getattr(node, name, None):
                setattr(node, name, self._with_profiler(original))

    def _with_profiler(self, original: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(original)
        def apply(*arguments: object) -> object:
            if self._started and sys.getprofile() is None:
                sys.setprofile(self._profiler)
            return original(*arguments)

        return apply

    def _spare_the_compiler(self) -> None:
        """The hook would slow Triton's front end severalfold, and has nothing to see there."""
        source: Any = getattr(sys.modules.get("triton.compiler.compiler"), "ASTSource", None)
        if not (original := getattr(source, "make_ir", None)):
            return

        @functools.wraps(original)
        def make_ir(*arguments: object, **options: object) -> object:
            if sys.getprofile() is not self._profiler:
                return original(*arguments, **options)
            sys.setprofile(None)
            try:
                return original(*arguments, **options)
            finally:
                sys.setprofile(self._profiler)

        source.make_ir = make_ir
