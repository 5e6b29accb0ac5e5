"""Matrices and facts for tests."""

import dataclasses
from datetime import date

from gpumatrix.matrix import Matrix
from gpumatrix.matrix.load import parse_matrix

TODAY = date(2030, 6, 1)

FULL = """\
version: 1
hardware:
  H100: {workers: 4, env: {CUDA_MODULE_LOADING: LAZY}}
  A100: {arch: sm_80, peak_tflops: {bf16: 312}}
suites:
  correctness:
    paths: [suites/correctness]
    args: [-m, not slow]
    timeout: 300
  benchmarks: {paths: [suites/benchmarks], kind: benchmark, hardware: [H100, B200]}
profiles:
  nightly:
    hardware: [L4, H100]
    suites: [correctness, benchmarks]
    affected: {benchmarks: ["kernels/*"]}
gate:
  threshold: 0.05
  thresholds:
    - {tests: ["*small*"], when: {hardware: [L4]}, threshold: 0.1}
rules:
  - id: carveout
    tests: ["suites/test_carveout.py::*"]
    except: ["*[none]"]
    params: {K: [640], fast: [true]}
    when: {family: [blackwell], torch: [">=2.7,<2.10"]}
    expect: fail
    error: grid did not shrink
    strict: false
    expires: 2031-01-31
    reason: Needs green contexts.
    link: https://example.org/1
"""


def rules_text(*rules):
    """A file of rules, one a line from line 3, each given without its id and reason."""
    lines = (f"  - {{id: r{i}, reason: why{i}, {rule}}}\n" for i, rule in enumerate(rules))
    return "version: 1\nrules:\n" + "".join(lines)


def with_rules(*rules, more=""):
    return parse_matrix(rules_text(*rules) + more)


def facts(hardware, **versions):
    return dataclasses.replace(Matrix().hardware[hardware].facts(), **versions)
