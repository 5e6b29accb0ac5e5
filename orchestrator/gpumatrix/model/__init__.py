"""The values that all layers share. Each concept is defined here, once.

Test processes import this package, so it uses the standard library alone. Times are Unix
seconds, and durations are seconds.
"""

from gpumatrix.model.devices import Device, Facts
from gpumatrix.model.findings import Comparison, Finding, FindingKind
from gpumatrix.model.fingerprint import Fingerprint
from gpumatrix.model.incidents import Incident, IncidentKind
from gpumatrix.model.keys import DEFAULT_VARIANT, BenchmarkKey, ResultKey, Target
from gpumatrix.model.outcomes import BAD_OUTCOMES, Outcome, Verdict
from gpumatrix.model.results import Attempt, Measurement, Result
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
