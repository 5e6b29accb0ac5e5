"""The library versions of this process, found without importing the libraries."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import importlib.util
import platform
import re
import sys
from pathlib import Path

from gpumatrix.model import Facts


def with_versions(facts: Facts) -> Facts:
    """``facts`` about a device, completed with what this process would import."""
    torch = _torch_build()
    return dataclasses.replace(
        facts,
        torch=_version("torch") or torch.get("__version__"),
        triton=_version("triton", "pytorch-triton", "triton-rocm", "pytorch-triton-rocm"),
        cuda=torch.get("cuda"),
        rocm=torch.get("hip"),
        python=platform.python_version(),
    )


def _version(module: str, *other_distributions: str) -> str | None:
    if version := getattr(sys.modules.get(module), "__version__", None):
        return str(version)
    for distribution in (module, *other_distributions):
        try:
            return importlib.metadata.version(distribution)
        except importlib.metadata.PackageNotFoundError:
            continue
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
