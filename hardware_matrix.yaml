# yaml-language-server: $schema=orchestrator/gpumatrix/matrix/hardware_matrix.schema.json
version: 1

hardware:
  L4: {}
  H100: {}
  H200: {}
  B200: {}
  MI300: {}
  cpu: {}

suites:
  correctness:
    paths: [suites/correctness]
  compile:
    paths: [suites/compile]
    hardware: [cpu]  # it compiles for every GPU, and needs none
  upstream:
    paths: [suites/upstream]
    hardware: [L4, H100, H200, B200, MI300]
  benchmarks:
    paths: [suites/benchmarks]
    kind: benchmark

profiles:
  quick:
    suites: [correctness, benchmarks]
  nightly:
    hardware: [L4, H100, H200, B200, MI300, cpu]
  gate:
    suites: [correctness, compile, upstream, benchmarks]
    affected:
      correctness: [kernels/*, suites/*.py, suites/correctness/*]
      compile: [kernels/*, suites/*.py, suites/compile/*]
      upstream: [suites/*.py, suites/upstream/*]
      benchmarks: [kernels/*, suites/*.py, suites/benchmarks/*]

# Each reason ends by saying whether this project has seen the rule fire on real hardware. The
# others come from PyTorch's source and issues; where no message is known they give no `error`.
rules:
  - id: blackwell-ignores-sm-carveout
    tests: "suites/upstream/test_carveout.py::test_grid_shrinks"
    when: {family: blackwell}
    expect: fail
    error: "grid did not shrink"
    reason: >-
      PyTorch's CUTLASS kernels need green contexts to give up SMs on Blackwell.
      Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/pull/165159

  - id: ada-ignores-sm-carveout
    tests: "suites/upstream/test_carveout.py::test_grid_shrinks"
    when: {family: ada}
    expect: fail
    error: "grid did not shrink"
    reason: The rowwise kernel for Ada does not take up the carveout. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/blob/main/test/test_scaled_matmul_cuda.py

  - id: rocm-carves-out-by-stream
    tests: "suites/upstream/test_carveout.py::test_grid_shrinks"
    when: {vendor: amd}
    expect: skip
    reason: >-
      ROCm runs the product on a stream with a mask of compute units, and leaves the grid alone.
      Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/issues/164303

  - id: rocm-carveout-mask-inverted
    tests: "suites/upstream/test_carveout.py::test_small_carveout_leaves_most_of_the_gpu"
    when: {vendor: amd, torch: "<2.10"}
    expect: fail
    error: "carveout took most of the GPU"
    strict: false
    reason: >-
      The mask kept the units that it should have left; the fix is probably in 2.10.
      Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/issues/164303

  - id: ada-rowwise-before-2-7
    tests: "suites/upstream/test_recipes.py::test_rowwise*"
    when: {family: ada, torch: "<2.7"}
    expect: fail
    error: "cutlass cannot initialize"
    reason: The rowwise kernel was built for Hopper alone. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/issues/130359

  - id: blockwise-wrong-unless-k-is-a-multiple-of-512
    tests: "suites/upstream/test_recipes.py::test_blockwise_with_inferred_recipes*"
    params: {k: [640, 768]}
    when: {family: hopper, torch: ">=2.9"}
    expect: fail
    error: "wrong result"
    reason: >-
      cuBLASLt reads 128x128 scales as if K/128 were padded to a multiple of 4, and
      torch._scaled_mm takes them unpadded without a word; the linked fix is to F.scaled_mm alone.
      Seen on an H200 with torch 2.11.
    link: https://github.com/pytorch/pytorch/issues/166752

  - id: blockwise-needs-hopper
    tests: "suites/upstream/test_recipes.py::test_blockwise_*"
    when: {family: [ada, blackwell]}
    expect: fail
    error: "scaling only supported in CUDA for SM90|CUBLAS_STATUS_NOT_SUPPORTED"
    reason: >-
      F.scaled_mm refuses 1x128 and 128x128 scales on all but Hopper, and torch._scaled_mm leaves
      that to cuBLASLt. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/blob/main/aten/src/ATen/native/cuda/ScaledBlas.cpp

  - id: blockwise-needs-torch-2-9
    tests: "suites/upstream/test_recipes.py::test_blockwise_with_inferred_recipes*"
    when: {torch: "<2.9"}
    expect: fail
    error: "Invalid scaling configuration"
    reason: Older releases know no 1x128 or 128x128 scales. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/pull/158037

  - id: blockwise-needs-cuda-12-9
    tests: "suites/upstream/test_recipes.py::test_blockwise_*"
    when: {vendor: nvidia, cuda: "<12.9"}
    expect: fail
    error: 'only supported for CUDA 12\.9 and above|requires cublasLt >= 12\.9'
    reason: cuBLASLt has 1x128 and 128x128 scales from CUDA 12.9. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/pull/158037

  - id: rocm-has-no-blockwise
    tests: "suites/upstream/test_recipes.py::test_blockwise_*"
    when: {vendor: amd}
    expect: fail
    error: 'scaling not available with ROCm|only supported for CUDA 12\.9 and above'
    reason: >-
      F.scaled_mm refuses 1x128 and 128x128 scales on ROCm, and torch._scaled_mm does so in the
      words that it has for an old CUDA. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/blob/main/aten/src/ATen/native/cuda/ScaledBlas.cpp

  - id: microscaling-needs-blackwell
    tests:
      - "suites/upstream/test_recipes.py::test_microscaling*"
      - "suites/upstream/test_recipes.py::test_mxfp8_is_not_taken_for_fp4"
    when: {family: [ada, hopper]}
    expect: fail
    error: "CUBLAS_STATUS_NOT_SUPPORTED"
    reason: >-
      cuBLASLt has MXFP8 and NVFP4 for Blackwell alone. Seen on an H200 with torch 2.11; not yet
      seen on a real L4.
    link: https://github.com/pytorch/pytorch/blob/main/aten/src/ATen/native/cuda/ScaledBlas.cpp

  - id: microscaling-needs-cuda-12-8
    tests:
      - "suites/upstream/test_recipes.py::test_microscaling*"
      - "suites/upstream/test_recipes.py::test_mxfp8_is_not_taken_for_fp4"
    when: {vendor: nvidia, cuda: "<12.8"}
    expect: fail
    error: 'only supported for CUDA 12\.8 and above'
    reason: >-
      A torch that was built with an older CUDA refuses MXFP8 and NVFP4 before it asks cuBLASLt.
      Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/blob/main/aten/src/ATen/cuda/CUDABlas.cpp

  - id: mi300-has-no-microscaling
    tests:
      - "suites/upstream/test_recipes.py::test_microscaling*"
      - "suites/upstream/test_recipes.py::test_mxfp8_is_not_taken_for_fp4"
    when: {arch: gfx942}
    expect: fail
    error: "on gfx950|requires (ROCm 7|gfx1250)|not supported on ROCM|Invalid scaling configuration"
    reason: >-
      MX needs gfx950 and ROCm 7, and NVFP4 needs gfx1250. A refusal of the scales' layout, which
      torch._scaled_mm checks first, will do too. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/blob/main/aten/src/ATen/native/cuda/ScaledBlas.cpp

  - id: recipe-guessed-from-size
    tests: "suites/upstream/test_recipes.py::test_mxfp8_is_not_taken_for_fp4"
    when: {family: blackwell, torch: ">=2.10.0.dev0,<2.10.0rc1"}
    expect: fail
    strict: false
    reason: >-
      Some nightlies of October 2025 guessed the recipe from the number of scales, which does not
      tell swizzled MXFP8 from FP4. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/issues/165743

  - id: ada-has-no-grouped-product
    tests: "suites/upstream/test_grouped.py::*"
    when: {family: ada}
    expect: fail
    error: "only supported on CUDA devices with compute capability"
    reason: Grouped products need Hopper or later. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/blob/main/aten/src/ATen/native/cuda/GroupedBlas.cpp

  - id: grouped-product-traps-on-blackwell
    tests: "suites/upstream/test_grouped.py::*"
    when: {capability: ">=10,<11"}
    expect: fault
    error: "unspecified launch failure"
    reason: >-
      PyTorch accepts the call, but its rowwise grouped kernel is written for Hopper, and what is
      built of it for sm_100 only prints a line and traps. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/issues/187095

  - id: compiled-grouped-loses-column-major
    tests: "suites/upstream/test_grouped.py::test_compiled_*"
    when: {family: hopper, torch: "<2.9"}
    expect: fail
    error: "mat_b must be col_major"
    reason: >-
      Inductor dropped a change of layout that was made inside the graph.
      Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/pull/159134

  - id: inductor-rowwise-bias-shape
    tests: "suites/upstream/test_inductor.py::test_rowwise_with_a_bias*"
    when: {vendor: nvidia, torch: ">=2.9.0.dev0,<2.9.0rc1"}
    expect: fail
    strict: false
    reason: >-
      Some nightlies of 2025 picked the kernel from a wrongly shaped bias.
      Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/issues/159948

  - id: tma-template-needs-tma
    tests: "suites/upstream/test_inductor.py::test_persistent_tma_template"
    when: {family: [ada, cdna3]}
    expect: skip
    reason: >-
      These GPUs have no TMA, which the template needs. Not yet seen on real hardware.
    link: https://github.com/pytorch/pytorch/blob/main/torch/_inductor/kernel/mm.py
