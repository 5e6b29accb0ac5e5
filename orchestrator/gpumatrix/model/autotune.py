"""How the tests' Triton autotuners choose among their configs."""

from gpumatrix.compat import StrEnum


class Autotune(StrEnum):
    """The values of ``--autotune``, and of a profile's ``autotune``."""

    FULL = "full"  # the project's own behaviour
    RECORDED = "recorded"  # the config that an earlier run chose
    FIRST = "first"  # the first config that fits
