"""poison and configs on the benchmark's kernels, in Triton's interpreter."""

import shutil
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "benchmarks" / "planted_bugs"
MORE = """
import buggy_kernels as kernels
import pytest
import torch
import triton

@pytest.mark.parametrize("case", range(2))
def test_without_kernels(case):
    pass

@pytest.fixture(scope="module")
def shared():
    print("shared", file=(NOTES / "shared").open("a"))
    return torch.zeros(1024)

@pytest.mark.parametrize("seed", range(3))
def test_seeds(seed, shared):
    print(seed, file=(NOTES / "runs").open("a"))
    kernels.tuned_double[lambda meta: (1024 // meta["BLOCK"],)](torch.rand(1024), shared, 1024)

@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})], key=[])
@triton.jit
def preset(out, BLOCK: triton.language.constexpr):
    pass

def test_preset():
    preset.cache["torch.float32",] = preset.configs[0]
    preset[(1,)](torch.zeros(1))
"""
MATRIX = """
version: 1
suites:
  all: {paths: [test_configs.py, test_more.py, test_memory.py, habits.py], env: {TRITON_INTERPRET: "1"}}
rules:
  - {id: a, tests: ["test_memory.py::*", "habits.py::*"], when: {variant: configs}, expect: skip, reason: Unsafe.}
  - {id: b, tests: ["test_more.py::*", "test_configs.py::*", "habits.py::test_compile"], when: {variant: poison}, expect: skip, reason: Slow.}
"""  # noqa: E501


@pytest.fixture(scope="module")
def ran(shared_project):
    shutil.copytree(SOURCE, shared_project.root, dirs_exist_ok=True)
    shared_project.write({"test_more.py": MORE, "hardware_matrix.yaml": MATRIX})
    options = ["--hardware", "cpu", "--retries", "0", "--workers-per-device", "1"]
    return shared_project.run("--variant", "poison,configs", *options)


def failures(ran, variant):
    failed = (r for r in ran.results if r["variant"] == variant and r["fails_run"])
    return {r["test"].split("::test_")[1]: r["message"] for r in failed}


def test_poison_blames_the_tests_with_bugs_and_no_other(ran):
    found = failures(ran, "poison")
    stray = {"store_without_mask", "store_one_too_many", "store_before_start"}
    unwritten = {"unwritten_tail", "adds_to_empty", "skips_empty_segments", "sum_without_mask"}
    assert found.keys() == {*stray, *unwritten, "tile_without_row_mask"}, ran
    assert found["store_without_mask"].startswith(
        "KernelBugError: stray write up to 96 bytes past the end of the float32 tensor of shape "
        "[1000] made at test_memory.py:"
    )
    assert "4 bytes before the start" in found["store_before_start"]
    assert not ran.incidents("cannot_start")


def test_configs_names_the_wrong_config(ran):
    found = failures(ran, "configs")
    assert len(found) == 3, ran
    block_size = "[wrong config: buggy_kernels.wrong_at_one_block_size with BLOCK=16, "
    assert block_size in found["wrong_at_one_block_size"]
    assert "num_warps=1]" in found["wrong_at_one_num_warps"]
    assert "UNROLL=3" in found["wrong_at_one_unrolling"]


def test_cases_with_the_same_launches_share_their_reruns(ran, shared_project):
    assert shared_project.lines("runs") == ["0", "0", "0", "1", "2"]
    assert shared_project.lines("shared") == ["shared"]


def test_cases_without_kernels_pass_and_do_not_count_as_checked(ran):
    cases = [r for r in ran.results if "without_kernels" in r["test"] and r["variant"] == "configs"]
    assert [(r["outcome"], r["properties"]) for r in cases] == [("passed", {})] * 2


def test_a_kernel_whose_configs_cannot_be_chosen_is_named(ran):
    (incident,) = ran.incidents("not_judged")
    assert "did not reach every config of test_more.preset" in incident["message"]
