"""Scaled FP8 and FP4 matrix products in Triton, for Ada, Hopper, Blackwell and MI300."""

from torch.nn.functional import ScalingType, SwizzleType

from scaledmm.infer import infer_scaling
from scaledmm.moe import fp8_grouped_mm
from scaledmm.products import scaled_grouped_mm, scaled_mm
from scaledmm.quantizers import Quantized, quantize, swizzle_scales
from scaledmm.targets import get_sm_carveout, set_sm_carveout, sm_carveout

__all__ = [
    "Quantized",
    "ScalingType",
    "SwizzleType",
    "fp8_grouped_mm",
    "get_sm_carveout",
    "infer_scaling",
    "quantize",
    "scaled_grouped_mm",
    "scaled_mm",
    "set_sm_carveout",
    "sm_carveout",
    "swizzle_scales",
]
