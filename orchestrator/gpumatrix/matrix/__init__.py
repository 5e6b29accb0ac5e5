"""``hardware_matrix.yaml``: hardware, suites, profiles, and the rules that judge results."""

from gpumatrix.matrix.hardware import Hardware
from gpumatrix.matrix.load import DEFAULT_FILE, load_matrix
from gpumatrix.matrix.model import Gate, Matrix, Profile, Suite, Variant
from gpumatrix.matrix.rule import Expect, Rule, When

__all__ = [
    "DEFAULT_FILE",
    "Expect",
    "Gate",
    "Hardware",
    "Matrix",
    "Profile",
    "Rule",
    "Suite",
    "Variant",
    "When",
    "load_matrix",
]
