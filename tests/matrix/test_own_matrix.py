"""This project's rules, on what PyTorch does to each upstream test on each GPU.

Only the rows that say so ran; the others were read. A test that no row names should pass.
"""

import re
from collections import Counter
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

import pytest
from packaging.specifiers import SpecifierSet

from gpumatrix.analysis.rules import Judge
from gpumatrix.matrix.load import load_matrix
from gpumatrix.model import Outcome

ROOT = Path(__file__).parents[2]
MATRIX = load_matrix(ROOT / "hardware_matrix.yaml")
JUDGE = Judge(MATRIX.rules, date.today())
PARAMETERS = {
    "test_rowwise": ("fast", [False, True]),
    "test_rowwise_with_a_bias": ("persistent", [False, True]),
    "test_blockwise_with_inferred_recipes": ("k", [512, 640, 768, 1024]),
    "test_blockwise_with_padded_scales": ("k", [512, 640]),
    "test_microscaling": ("recipe", ["mxfp8", "nvfp4"]),
}
RELEASES = ["2.11.0", "2.12.0", "2.13.0", "2.14.1", "2.15.0", "2.16.0"]
CUDA = ["12.6", "12.8", "12.9", "13.0", "13.2"]
TOOLKITS = {"L4": CUDA, "H100": CUDA, "H200": CUDA, "B200": CUDA[1:], "MI300": ["7.1", "7.14"]}


class Row(NamedTuple):
    tests: str  # a regular expression
    hardware: str
    message: str
    source: str
    toolkit: str = ""  # the versions of CUDA or ROCm
    release: str = ""
    outcome: Outcome = Outcome.FAILED


INFERRED, PADDED, GROUPED = "inferred_recipes", "padded_scales", "test_grouped.py"
MXFP8, NVFP4 = "mxfp8", r"\[nvfp4\]"
CUBLAS_REFUSES = (
    "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling "
    "`cublasLtMatmulAlgoGetHeuristic(...)`"
)
OLD_CUDA = "RuntimeError: scaled_gemm with {} is only supported for CUDA {} and above"
DEEPSEEK = "NotImplementedError: DeepSeek style (1x128, 128x128) scaling "
WRONG = "AssertionError: wrong result: relative error 0.47"
# The first row that fits is the one that PyTorch reaches.
ROWS = [
    Row(
        INFERRED,
        "L4 H100 H200 B200 MI300",
        OLD_CUDA.format("128x128 blockwise scaling", "12.9"),
        "CUDABlas.cpp, get_scale_mode, which has no branch for ROCm",
        toolkit="<12.9",
    ),
    Row(INFERRED, "L4 B200", CUBLAS_REFUSES, "CUDABlas.cpp, scaled_gemm"),
    Row(
        INFERRED + r"\[(640|768)\]",
        "H100 H200",
        WRONG,
        "ScaledBlas.cpp, is_blockwise_128x128_scaling; ran on an H200 with 2.11",
    ),
    Row(
        PADDED,
        "L4 B200",
        DEEPSEEK + "only supported in CUDA for SM90",
        "ScaledBlas.cpp, _check_deepseek_support",
    ),
    Row(
        PADDED,
        "H100 H200",
        DEEPSEEK + "requires cublasLt >= 12.9",
        "ScaledBlas.cpp, _check_deepseek_support",
        toolkit="<12.9",
    ),
    Row(
        PADDED,
        "MI300",
        "NotImplementedError: 1x128 and 128x128 scaling not available with ROCm",
        "ScaledBlas.cpp, _scaled_block1x128_block128x128",
    ),
    Row(
        MXFP8,
        "L4 H100 H200",
        OLD_CUDA.format("`torch.float8_e8m0fnu` scales of 1x32 blocks", "12.8"),
        "CUDABlas.cpp, get_scale_mode",
        toolkit="<12.8",
    ),
    Row(
        NVFP4,
        "L4 H100 H200",
        OLD_CUDA.format("`torch.float8_e4m3fn` scales of 1x16 blocks", "12.8"),
        "CUDABlas.cpp, get_scale_mode",
        toolkit="<12.8",
    ),
    Row(
        f"{MXFP8}|{NVFP4}",
        "L4 H100 H200",
        CUBLAS_REFUSES,
        "CUDABlas.cpp, scaled_gemm; ran on an H200 with 2.11",
    ),
    Row(
        MXFP8,
        "MI300",
        "NotImplementedError: Block-wise scaling for Float8_e8m0fnu is only supported on gfx950",
        "ScaledBlas.cpp, _scaled_mm_out_cuda and _scaled_mxfp8_mxfp8",
    ),
    Row(
        NVFP4,
        "MI300",
        "ValueError: NVFP4 block scaling on ROCm requires gfx1250 with ROCm 10.0 and SWIZZLE_128 "
        "scales. Pass swizzle_a=swizzle_b=SwizzleType.SWIZZLE_128 and scales in the gfx1250 order.",
        "ScaledBlasUtils.cpp, validate_scaled_mm_v2_inputs, as libtorch_cpu.so has it",
        release=">=2.16",
    ),
    Row(
        NVFP4,
        "MI300",
        "NotImplementedError: NVFP4 scaling not supported on ROCM",
        "ScaledBlas.cpp, _scaled_nvfp4_nvfp4",
    ),
    Row(
        GROUPED,
        "L4",
        "ValueError: torch._scaled_grouped_mm is only supported on CUDA devices with compute "
        "capability = [9.0, 10.0], or ROCm MI300+",
        "GroupedBlas.cpp, _scaled_grouped_mm_cuda",
    ),
    Row(
        GROUPED,
        "B200",
        "torch.AcceleratorError: CUDA error: unspecified launch failure",
        "ScaledGroupMM.cu, whose kernel for sm_100 traps; the words are CUDA's for a trap",
        outcome=Outcome.FAULTED,
    ),
    Row(
        "test_grid_shrinks",
        "L4 B200",
        "AssertionError: grid did not shrink: 4096 programs, and 4096 with a carveout",
        "test_scaled_matmul_cuda.py, test_honor_sm_carveout; the numbers are examples",
    ),
]


def upstream_tests():
    for path in sorted(ROOT.glob("suites/upstream/test_*.py")):
        pattern = r"(?m)^(@pytest.mark.parametrize.*\n)?def (test_\w+)"
        for parametrised, name in re.findall(pattern, path.read_text()):
            test = f"{path.relative_to(ROOT)}::{name}"
            if not parametrised:
                yield test, {}
                continue
            key, values = PARAMETERS[name]
            assert f"{key!r}, {values}".replace("'", '"') in parametrised
            yield from ((f"{test}[{value}]", {key: str(value)}) for value in values)


TESTS = dict(upstream_tests())


def facts(hardware, release, toolkit):
    versions = {"torch": release, "rocm" if hardware == "MI300" else "cuda": toolkit}
    return replace(MATRIX.hardware[hardware].facts(), **versions)


def row_for(test, hardware, release, toolkit):
    fitting = (
        row
        for row in ROWS
        if re.search(row.tests, test)
        and hardware in row.hardware.split()
        and release in SpecifierSet(row.release)
        and toolkit in SpecifierSet(row.toolkit)
    )
    return next(fitting, None)


def night(hardware, release, toolkit):
    on, judged = facts(hardware, release, toolkit), {}
    for test, params in TESTS.items():
        row = row_for(test, hardware, release, toolkit)
        happened = (row.outcome, row.message) if row else (Outcome.PASSED, "")
        if JUDGE.skip_rule(test, params, on):
            happened = Outcome.SKIPPED, ""
        judged[test] = JUDGE.judge(test, params, on, *happened)
    return judged


@pytest.mark.parametrize("hardware", MATRIX.suites["upstream"].hardware)
def test_a_night_is_green(hardware):
    red = {
        (release, toolkit, test): judged.message
        for release in RELEASES
        for toolkit in TOOLKITS[hardware]
        for test, judged in night(hardware, release, toolkit).items()
        if judged.fails_run or judged.outcome is Outcome.XPASSED
    }
    assert red == {}


def test_the_night_that_ran_on_an_h200():
    judged = night("H200", "2.11.0", "13.0").values()
    assert Counter((each.outcome, each.rule) for each in judged) == {
        (Outcome.PASSED, None): 15,
        (Outcome.XFAILED, "blockwise-wrong-unless-k-is-a-multiple-of-512"): 2,
        (Outcome.XFAILED, "microscaling-needs-blackwell"): 3,
    }


@pytest.mark.parametrize(
    ("test", "hardware", "release", "toolkit", "message"),
    [
        # ScaledBlas.cpp, get_joint_scaling
        ("test_mxfp8_is_not_taken_for_fp4", "MI300", "2.11.0", "7.1", "RuntimeError: Invalid "
         "scaling configuration.\n- For TensorWise scaling, a and b should be float8"),
        # ScaledBlas.cpp, _scaled_mm_out_cuda
        ("test_mxfp8_is_not_taken_for_fp4", "MI300", "2.11.0", "6.4", "NotImplementedError: "
         "Block-wise scaling for Float8_e8m0fnu requires ROCm 7.0 or later"),
        # Blas.cpp, get_scaling_type
        ("test_blockwise_with_inferred_recipes[512]", "H100", "2.8.0", "12.9", "RuntimeError: "
         "Invalid scaling configuration. For TensorWise scaling, both scales should be scalar."),
    ],
)  # fmt: skip
def test_other_refusals(test, hardware, release, toolkit, message):
    test, on = f"suites/upstream/test_recipes.py::{test}", facts(hardware, release, toolkit)
    assert JUDGE.judge(test, TESTS[test], on, Outcome.FAILED, message).outcome is Outcome.XFAILED


@pytest.mark.parametrize("hardware", TOOLKITS)
@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (Outcome.FAILED, WRONG),
        (Outcome.FAILED, "RuntimeError: CUDA error: operation not supported"),
        (Outcome.FAULTED, "torch.AcceleratorError: CUDA error: an illegal memory access"),
    ],
)
def test_no_rule_excuses_another_failure(hardware, outcome, message):
    for toolkit in TOOLKITS[hardware][-2:]:
        on = facts(hardware, RELEASES[-1], toolkit)
        for test, params in TESTS.items():
            row = row_for(test, hardware, RELEASES[-1], toolkit)
            expected = row is not None and row.message == message
            assert JUDGE.judge(test, params, on, outcome, message).fails_run != expected, test
