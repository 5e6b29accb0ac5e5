"""The earlier name of ``gpumatrix.plugin.main``, for ``-p`` and for older editable installs."""

from gpumatrix.plugin.main import *  # noqa: F403
