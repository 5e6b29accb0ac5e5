"""The library versions of this process, found without importing the libraries."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import importlib.util
import json
import platform
import re
import sys
from pathlib import Path

from gpumatrix.model import Facts

_TRITONS = (
    "pytorch-triton",
    "triton-rocm",
    "pytorch-triton-rocm",
    "triton-xpu",
    "pytorch-triton-xpu",
)


def with_versions(facts: Facts) -> Facts:
    """``facts`` about a device, completed with what this process would import."""
    torch = _torch_build()
    return dataclasses.replace(
        facts,
        torch=_version("torch") or torch.get("__version__"),
        triton=_version("triton", *_TRITONS),
        cuda=torch.get("cuda"),
        rocm=torch.get("hip"),
        python=platform.python_version(),
        packages=tuple((name, _installed(name)) for name, _ in facts.packages),
    )


def main() -> None:
    """``PACKAGE ...``: print the facts of this interpreter as JSON, for ``gpumatrix explain``."""
    facts = with_versions(Facts("", packages=tuple((name, None) for name in sys.argv[1:])))
    print(json.dumps([facts.versions, facts.packages]))


def _version(module: str, *other_distributions: str) -> str | None:
    if version := getattr(sys.modules.get(module), "__version__", None):
        return str(version)
    return next(filter(None, map(_installed, (module, *other_distributions))), None)


def _installed(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _torch_build() -> dict[str, str]:
    """The string constants of torch/version.py."""
    try:
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            return {}
        source = Path(spec.origin).with_name("version.py").read_text()
    except (ImportError, OSError, ValueError):
        return {}
    return dict(re.findall(r"""^(\w+)[^=\n]*= *['"]([^'"]+)['"]""", source, re.MULTILINE))
