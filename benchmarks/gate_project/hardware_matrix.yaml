version: 1
suites:
  speed:
    paths: [bench_kernels.py]
    kind: benchmark
    # Each sample is a fresh process, which other pytest plugins only make slower to start.
    env: {PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1"}
