"""``gpumatrix compile``: recorded kernels, compiled for hardware that need not be there."""
