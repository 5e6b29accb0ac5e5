version: 1
suites:
  speed: {paths: [bench_kernels.py], kind: benchmark}
