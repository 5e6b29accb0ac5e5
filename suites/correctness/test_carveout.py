import pytest
import torch

from scaledmm import scaled_grouped_mm, scaled_mm, sm_carveout
from suites.profiling import launch_sizes
from suites.reference import (
    arguments,
    assert_groups,
    assert_product,
    needs_gpu,
    random_groups,
    random_operand,
)

pytestmark = needs_gpu


def processors():
    return torch.cuda.get_device_properties(0).multi_processor_count


@pytest.mark.parametrize("recipe", ["rowwise", "1x128", "mxfp8"])
def test_product_leaves_sms_free(recipe, tmp_path):
    a, b = random_operand(recipe, 2100, 1168), random_operand(recipe, 4112, 1168)
    left = processors() - 20

    def product():
        return scaled_mm(*arguments(a, b))

    with sm_carveout(20):
        assert launch_sizes(product, tmp_path) == [left]
        assert_product(product(), a, b)
    assert launch_sizes(product, tmp_path)[0] > left


def test_grouped_product_follows_pytorchs_setting(tmp_path):
    operands, offs, parts = random_groups("m", [700, 0, 3396], 4096, 2064, 528)

    def product():
        return scaled_grouped_mm(*operands, offs=offs)

    torch._C._set_sm_carveout_experimental(20)
    try:
        assert launch_sizes(product, tmp_path) == [processors() - 20]
        out = product()
    finally:
        torch._C._set_sm_carveout_experimental(None)
    assert_groups(out, parts)
