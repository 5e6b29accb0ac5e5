"""Each option's default, for the command line and the Python API alike. Times are seconds."""

STORE = ".gpumatrix"
TIMEOUT = 600.0
#: Importing torch from a cold disk takes longer than a short --timeout allows a test.
LEAST_COLLECT_TIMEOUT = 30.0
RETRIES = 1
HUNT_SECONDS = 120.0
PRIORITY = 0
WAIT = 0.0
MAX_QUEUE = 4 * 3600.0
FIX_SEARCH = 10.0
BUDGET = 300.0
RERUN_BUDGET = 300.0
REPEAT = 0
HISTORY_RUNS = 30
AUTOTUNE = "full"
