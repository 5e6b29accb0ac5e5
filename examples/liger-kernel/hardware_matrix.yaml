version: 1
main_branch: main

# The workflow makes each job's environment. gpumatrix itself is installed in neither.
variants:
  newest:
    python: .venvs/newest/bin/python
  transformers-452: # the oldest release that the library supports
    python: .venvs/transformers-452/bin/python

suites:
  correctness:
    paths: [test]
    args: [--disable-warnings, --ignore=test/convergence, --ignore=test/cutedsl]
  convergence:
    paths: [test/convergence/fp32, test/convergence/bf16]
    args: [--disable-warnings]
    env: {HF_DATASETS_OFFLINE: "1"}

profiles:
  nvidia:
    hardware: [H100]
  amd:
    hardware: [MI300]
    variants: [newest]
    affected:
      correctness: ["src/*", "test/*", setup.py, pyproject.toml, ".github/workflows/*"]
      convergence: ["src/*", "test/*", setup.py, pyproject.toml, ".github/workflows/*"]
