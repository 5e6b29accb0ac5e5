"""A machine with simulated GPUs. It lives in the variables and the path of this process."""

import json
import sys
from pathlib import Path

import pynvml
import pytest

STAND_INS = Path(__file__).parent / "stand_ins"


class Machine:
    """``has(nvidia=[{}, {"bad": True}])``: the stand-ins say which keys a card may have."""

    def __init__(self, folder, monkeypatch):
        self._file, self._state, self._patch = folder / "machine.json", {}, monkeypatch
        self.leases = folder / "leases"
        #: For a command that should see the machine.
        self.environment = {
            "PYTHONPATH": str(STAND_INS),
            "STAND_IN_MACHINE": str(self._file),
            "GPUMATRIX_LEASES": str(self.leases),
            "GPUMATRIX_CACHE": str(folder / "cache"),
        }
        self.has()

    def has(self, **state):
        for vendor in {"amd", "intel"} & (state.keys() - self._state.keys()):
            self._patch.syspath_prepend(STAND_INS / vendor)
            self.environment["PYTHONPATH"] += f":{STAND_INS / vendor}"
        for name, value in self.environment.items():
            self._patch.setenv(name, value)
        self._state |= state
        self._file.write_text(json.dumps(self._state))
        return self


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """This process, and those that it starts, see the machine's GPUs."""
    made = Machine(tmp_path, monkeypatch)
    monkeypatch.syspath_prepend(STAND_INS)
    from nvidia_driver import Nvml

    monkeypatch.setattr(pynvml, "nvmlLib", Nvml())
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    yield made
    for name in ("amdsmi", "pyzes"):
        sys.modules.pop(name, None)
