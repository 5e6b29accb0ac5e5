"""A machine with simulated GPUs, for this process and for the ones that it starts."""

import json
import os
from pathlib import Path

STAND_INS = Path(__file__).parent / "stand_ins"


class Machine:
    """``has(nvidia=[{}, {"bad": True}])``: the stand-ins say which keys a card may have."""

    def __init__(self, folder):
        self._file, self._state = folder / "machine.json", {}
        self.folders = [STAND_INS]
        self.leases = folder / "leases"
        self.has()

    def has(self, **state):
        self._state |= state
        self._file.write_text(json.dumps(self._state))
        for vendor in ("amd", "intel"):
            if vendor in state and STAND_INS / vendor not in self.folders:
                self.folders.append(STAND_INS / vendor)
        return self

    @property
    def environment(self):
        return {
            "PYTHONPATH": os.pathsep.join(map(str, self.folders)),
            "STAND_IN_MACHINE": str(self._file),
            "GPUMATRIX_LEASES": str(self.leases),
        }
