"""A first matrix for a project."""

from __future__ import annotations

from pathlib import Path

SCHEMA_FILE = "hardware_matrix.schema.json"
MODELINE = f"# yaml-language-server: $schema={SCHEMA_FILE}"
_SUITE_KINDS = {"tests": "", "test": "", "testing": "", "benchmarks": ", kind: benchmark"}
_TEMPLATE = """\
version: 1

# The catalogue knows L4, H100, H200, B200, MI300, some Intel cards and cpu. Declare others by name.
hardware:
{hardware}

suites:
{suites}

# gpumatrix run --profile nightly. Hardware that is named and absent makes a run incomplete.
profiles:
  nightly:
    hardware: [{names}]

# After a run with failures, `gpumatrix history` prints rules to paste here.
rules:
#  - id: no-fp4-before-blackwell
#    tests: "tests/test_fp4.py::*"
#    when: {{family: [ada, hopper]}}
#    expect: fail
#    error: not supported
#    reason: FP4 tensor cores came with Blackwell.
"""


def starter(root: Path, hardware: list[str], *, schema: bool) -> str:
    """With a suite for each of the usual folders that holds tests."""
    suites = [
        f"  {name}: {{paths: [{name}]{kind}}}"
        for name, kind in _SUITE_KINDS.items()
        if any(any((root / name).rglob(pattern)) for pattern in ("test_*.py", "*_test.py"))
    ]
    text = _TEMPLATE.format(
        hardware="\n".join(f"  {name}: {{}}" for name in hardware),
        suites="\n".join(suites) or "  tests: {}  # whatever pytest finds by itself",
        names=", ".join(hardware),
    )
    return (f"{MODELINE}\n" if schema else "") + text


def schema_text() -> str:
    return Path(__file__).with_name(SCHEMA_FILE).read_text(encoding="utf-8")
