"""The defaults that the command line and the Python API share. Times are seconds."""

STORE = ".gpumatrix"
RETRIES = 1
HUNT_SECONDS = 120.0
MAX_QUEUE = 4 * 3600.0
FIX_SEARCH = 10.0
