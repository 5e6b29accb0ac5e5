version: 1
main_branch: main

variants:
  # PyTorch 2.12, in the environment that gpumatrix itself runs in.
  triton:
    env: {FLA_DISABLE_BACKEND_DISPATCH: "1"}
  backends: # an op may hand its work to another back end, such as TileLang
    env: {FLA_DISABLE_BACKEND_DISPATCH: "0"}
  triton-torch27:
    python: ~/miniforge3/envs/pytorch_2_7/bin/python
    env: {FLA_DISABLE_BACKEND_DISPATCH: "1"}
  backends-torch27:
    python: ~/miniforge3/envs/pytorch_2_7/bin/python
    env: {FLA_DISABLE_BACKEND_DISPATCH: "0"}

suites:
  ops: # with the modules, layers and utilities: all but the models
    paths: [tests]
    args: [--ignore=tests/models]
    env: {FLA_CI_ENV: "1"}
  models:
    paths: [tests/models]
    env: {FLA_CI_ENV: "1"}

profiles:
  current:
    hardware: [H100]
    variants: [triton, backends]
    record_inputs: true # on main
    reuse: true # in a pull request, only the tests whose inputs have changed are run
  torch27:
    hardware: [H100]
    variants: [triton-torch27, backends-torch27]
    suites: [ops]

rules:
  - id: models-run-once
    tests: "*"
    when: {suite: models, variant: triton}
    expect: skip
    reason: The models are tested once, with the back ends on, as users run them.
  - id: other-back-ends-do-not-block
    tests: "*"
    when: {suite: ops, variant: [backends, backends-torch27]}
    expect: fail
    strict: false
    reason: The Triton kernels are the reference. Another back end's failure is shown, and passes.
