"""The earlier name of ``gpumatrix.model``, for programs and pickles that use it."""

from gpumatrix.model import *  # noqa: F403
