"""Acts on a library once the project has imported it, and never imports it first."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, action: Callable[[], None]) -> None:
    """Call ``action`` once: now if the module is there, or else right after it has been run."""
    if sys.modules.get(name) is not None:
        action()
    else:
        sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action = name, action
        self._passive = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._passive:
            return None
        self._passive = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._passive = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec, self._act)  # type: ignore[assignment]
        return spec

    def _act(self) -> None:
        if not self._passive:
            self._passive = True  # it stays in the list, which an outer import may be walking
            self._action()


class _Loader:
    """Stands in for a module's loader until the module is run."""

    def __init__(self, spec: ModuleSpec, after: Callable[[], None]) -> None:
        self._spec, self._after = spec, after
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._after()
