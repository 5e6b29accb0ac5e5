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
#: In MiB, for a whole run.
MAX_ARTIFACTS = 256
#: For one attempt of a test, and for a suite on one node.
ARTIFACT_BYTES_AT_ONCE = 64 << 20
ADOPTED_REASON = "Not explained yet."
COMPILE_AHEAD = "before"
#: A lease is put off for kernels that are compiled ahead, but for no longer than this.
LONGEST_COMPILE_WAIT = 900.0
KERNEL_CACHE_SIZE = "20G"
SAVED_KERNELS = "1G"

#: New objects between two passes of Python's collector. A driver makes many, and few cycles.
GC_THRESHOLD = 100_000
