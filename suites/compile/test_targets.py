"""Each kernel, compiled as the library would launch it on a GPU that need not be here."""

import os
import re

import pytest
import torch

from scaledmm import quantizer_plan
from scaledmm.plan import plan
from scaledmm.targets import KNOWN
from suites import problems
from suites.problems import meta, spec
from suites.reference import E4M3, E5M2, FNUZ, FP4, MICRO, PLAIN, RECIPES

pytestmark = [
    pytest.mark.parametrize("arch", KNOWN),
    pytest.mark.skipif(
        os.environ.get("TRITON_INTERPRET") == "1", reason="TRITON_INTERPRET turns the compiler off"
    ),
]

FP8_INSTRUCTION = {
    "sm_89": r"mma\.sync\S*\.f32\.e[45]m[32]\.e[45]m[32]",
    "sm_90": r"wgmma\.mma_async\S*\.f32\.e[45]m[32]\.e[45]m[32]",
    "sm_100": r"tcgen05\.mma\S*\.kind::f8f6f4",
    "gfx942": r"v_mfma_f32_\w+_fp8_fp8",
}
WIDE_INSTRUCTION = {
    "sm_89": r"mma\.sync\S*\.f32\.b?f16\.b?f16",
    "sm_90": r"wgmma\.mma_async\S*\.f32\.b?f16\.b?f16",
    "sm_100": r"tcgen05\.mma\S*\.kind::f16",
    "gfx942": r"v_mfma_f32_\w+_b?f16",
}
BLOCK_SCALED_INSTRUCTION = {
    "mxfp8": r"tcgen05\.mma\S*\.kind::mxf8f6f4\.block_scale",
    "mxfp4": r"tcgen05\.mma\S*\.kind::mxf4\.block_scale",
    "nvfp4": r"tcgen05\.mma\S*\.kind::mxf4nvf4\.block_scale",
}
TMA = "cp.async.bulk.tensor"
LARGE = (4096, 4096, 4096)


@pytest.fixture(autouse=True)
def _label(arch, record_property):
    record_property("label", f"compile-only for {arch}")


def native(arch):
    return FNUZ if arch == "gfx942" else E4M3


def conversion(arch):
    return "v_cvt_pk_fp8_f32" if arch == "gfx942" else "cvt.rn.satfinite.e4m3x2"


def assembly(launch, arch):
    compiled = launch.compile(KNOWN[arch])
    assert compiled.metadata.shared <= KNOWN[arch].shared_memory
    assert (getattr(compiled.metadata, "tmem_size", 0) or 0) <= 512  # columns of tensor memory
    return compiled.asm["amdgcn" if arch == "gfx942" else "ptx"]


def check_product(problem, arch, instruction, tma_on):
    code = assembly(plan(problem, KNOWN[arch]), arch)
    found = sorted(set(re.findall(r"\b(?:w?g?mma|tcgen05\.mma|v_mfma)\S+", code)))
    assert re.search(instruction, code), f"no {instruction} among {found}"
    assert (TMA in code) == (arch in tma_on)


@pytest.mark.parametrize(
    ("recipe", "shape", "options"),
    [
        pytest.param("rowwise", LARGE, {"fast": True, "bias": True}, id="rowwise fast with bias"),
        pytest.param("tensorwise", LARGE, {"out": torch.float32}, id="tensorwise to float32"),
        pytest.param("rowwise", (16, 7168, 8192), {"bias": True}, id="rowwise decode"),
        pytest.param("blockwise", LARGE, {}, id="1x128 by 128x128"),
        pytest.param("1x128", (512, 512, 640), {"out": torch.float16}, id="1x128 by 1x128"),
    ],
)
def test_fp8_product(arch, recipe, shape, options):
    problem = problems.dense(recipe, *shape, dtype=native(arch), **options)
    check_product(problem, arch, FP8_INSTRUCTION[arch], tma_on=("sm_90", "sm_100"))


def test_precise_accumulation_adds_outside_the_matrix_unit(arch):
    """Only where that unit sums in less than float32. Triton likes to fold such additions away."""
    problem = problems.dense("rowwise", 16, 7168, 8192, dtype=native(arch))
    code = plan(problem, KNOWN[arch]).compile(KNOWN[arch]).asm["ttgir"]
    assert ("arith.addf" in code) == (arch in ("sm_89", "sm_90"))


def test_unaligned_product(arch):
    problem = problems.dense("rowwise", 33, 37, 50, dtype=native(arch))
    check_product(problem, arch, FP8_INSTRUCTION[arch], tma_on=())


def test_format_that_the_hardware_lacks(arch):
    problem = problems.dense("rowwise", 512, 512, 512, dtype=E5M2 if arch == "gfx942" else FNUZ)
    check_product(problem, arch, WIDE_INSTRUCTION[arch], tma_on=())


@pytest.mark.parametrize("recipe", ["mxfp8", "mxfp4", "nvfp4_two_level"])
def test_block_scaled_product(arch, recipe):
    options = {"swizzle": PLAIN} if arch == "gfx942" else {}
    instruction = (
        BLOCK_SCALED_INSTRUCTION[recipe[:5]] if arch == "sm_100" else WIDE_INSTRUCTION[arch]
    )
    check_product(problems.dense(recipe, *LARGE, **options), arch, instruction, tma_on=("sm_100",))


@pytest.mark.parametrize("split", ["m", "k"])
def test_grouped_product(arch, split):
    problem = problems.grouped(split, 8, *LARGE, dtype=native(arch))
    check_product(problem, arch, FP8_INSTRUCTION[arch], tma_on=("sm_90",))


def test_grouped_product_with_block_scales(arch):
    problem = problems.grouped("m", 8, 512, 512, 4096, dtype=native(arch), recipe="blockwise")
    check_product(problem, arch, FP8_INSTRUCTION[arch], tma_on=("sm_90",))


@pytest.mark.parametrize("recipe", [recipe for recipe in RECIPES if recipe != "nvfp4"])
def test_quantiser(arch, recipe):
    dtype, swizzle = FP4 if "fp4" in recipe else native(arch), recipe in MICRO and arch != "gfx942"
    launches = quantizer_plan.plan(spec(meta(4096, 4096)), recipe, dtype, swizzle, KNOWN[arch])
    code = [assembly(launch, arch) for launch in launches][-1]
    if dtype != FP4:
        assert conversion(arch) in code


def test_quantiser_of_a_stack(arch):
    x = spec(meta(8, 4096, 4096))
    (launch,) = quantizer_plan.plan(x, "128x128", native(arch), False, KNOWN[arch])
    assert conversion(arch) in assembly(launch, arch)


def test_quantiser_of_a_transposed_matrix(arch):
    x = spec(meta(4096, 4096).t())
    (launch,) = quantizer_plan.plan(x, "rowwise", native(arch), False, KNOWN[arch])
    code = assembly(launch, arch)
    assert conversion(arch) in code
    assert ("prefetch.global.L2" in code) == (arch != "gfx942")


def test_quantiser_of_groups(arch):
    x, offs = spec(meta(4096, 4096).t()), spec(meta(8, dtype=torch.int32))
    code = assembly(quantizer_plan.plan_groups(x, offs, native(arch), KNOWN[arch]), arch)
    assert conversion(arch) in code


def test_swizzle(arch):
    launch = quantizer_plan.plan_swizzle(spec(meta(4096, 128, dtype=torch.uint8)))
    assert "swizzle_atoms" in assembly(launch, arch)
