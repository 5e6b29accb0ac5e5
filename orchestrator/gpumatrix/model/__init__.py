"""The values that all layers share. Each concept is defined here, once.

Test processes import this package, so it uses the standard library alone. Times are Unix
seconds, and durations are seconds.
"""

import importlib
from typing import TYPE_CHECKING

from gpumatrix.model.devices import Device, Facts
from gpumatrix.model.fingerprint import Fingerprint
from gpumatrix.model.keys import DEFAULT_VARIANT, BenchmarkKey, ResultKey, Target
from gpumatrix.model.outcomes import BAD_OUTCOMES, Outcome, Verdict
from gpumatrix.model.results import Attempt, Measurement, Result

if TYPE_CHECKING:
    from gpumatrix.model.findings import Comparison, Finding, FindingKind
    from gpumatrix.model.incidents import Incident, IncidentKind
    from gpumatrix.model.runs import TIME_USES, Run, RunKind
    from gpumatrix.model.tracks import ProfileLabel, Track

__all__ = [
    "BAD_OUTCOMES",
    "DEFAULT_VARIANT",
    "TIME_USES",
    "Attempt",
    "BenchmarkKey",
    "Comparison",
    "Device",
    "Facts",
    "Finding",
    "FindingKind",
    "Fingerprint",
    "Incident",
    "IncidentKind",
    "Measurement",
    "Outcome",
    "ProfileLabel",
    "Result",
    "ResultKey",
    "Run",
    "RunKind",
    "Target",
    "Track",
    "Verdict",
]
# Only the driver uses these, so the start of an agent or a fork server does not pay for them.
_OF_THE_DRIVER = ("findings", "incidents", "runs", "tracks")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _OF_THE_DRIVER if name in __all__ else ():
            if name in (names := vars(importlib.import_module(f"{__name__}.{module}"))):
                return globals().setdefault(name, names[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
