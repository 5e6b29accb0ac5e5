"""A real recording, made on a driver that names an H100, and Triton's real compiler."""

import json
import re
from types import SimpleNamespace

import pytest

from gpumatrix.matrix import Matrix, Suite
from gpumatrix.model import Finding, FindingKind
from gpumatrix.store import Store
from gpumatrix.workflows.gate.compiled import KernelCheck
from tests.compiling.samples import DRIVER
from tests.gate.repositories import Repo

pytest.importorskip("triton")

KERNELS = """
import triton
import triton.language as tl

SIZES = (16,)


@triton.autotune([triton.Config({"N": n}) for n in SIZES], key=[])
@triton.jit
def product(x, N: tl.constexpr):
    wide = tl.arange(0, 16)[:, None] * N + tl.arange(0, N)[None, :]
    square = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(x + square, tl.dot(tl.load(x + wide), tl.trans(tl.load(x + 16 * N + wide))))


@triton.jit
def double(x):
    tl.store(x, tl.load(x) * 2)


@triton.jit
def steady(x):
    tl.store(x, 1.0)
"""
TESTS = """
from driver import Tensor
from kernels import double, product, steady


def test_product():
    product[(1,)](Tensor())


def test_others():
    double[(1,)](Tensor(), maxnreg=64)
    steady[(1,)](Tensor())
"""
PTX = 'tl.inline_asm_elementwise("add.f32 $0, $1, $1;", "=f,f", [tl.load(x)], tl.float32, True, 1)'
MATRIX = """
version: 1
hardware:
  small: {arch: sm_89, shared_memory_kib: 4}
profiles:
  gate: {hardware: [B200], compile_for: [small]}
"""


@pytest.fixture(scope="module")
def seen(shared_project):
    project, repo = shared_project, Repo(shared_project.root)
    files = {"driver.py": DRIVER, "kernels.py": KERNELS, "test_kernels.py": TESTS}
    project.write(files | {"hardware_matrix.yaml": MATRIX})
    repo.commit({".gitignore": ".gpumatrix\n__pycache__\n"})
    bundle, store = project.notes / "run.zip", project.notes / "merged"
    assert project.run("--hardware", "B200", "--bundle", bundle).code == 0
    assert project.run(bundle, "--store", store, command="merge").code == 0

    def compile(*arguments):
        files = [project.notes / name for name in ("out.json", "out.md")]
        outputs = "--json", files[0], "--markdown", files[1]
        ran = project.run("--store", store, *outputs, *arguments, command="compile")
        assert files[0].exists(), ran
        report, markdown = json.loads(files[0].read_text()), files[1].read_text()
        files[0].unlink()
        return SimpleNamespace(code=ran.code, out=ran.out, json=report, markdown=markdown)

    advice = compile("--hardware", "small,gfx942", "--kernel", "product,doub*")
    changed = KERNELS.replace("(16,)", "(64, 128)").replace("tl.load(x) * 2", PTX)
    project.write({"kernels.py": f"{changed}\n\n@triton.jit\ndef untested(x):\n    pass\n"})
    found = compile("--hardware", "small,MI300", "--base", "HEAD")
    project.write({"kernels.py": KERNELS.replace("(16,)", "(64,)")})
    gate = project.run("--base", "HEAD", "--profile", "gate", "--fix-search", 0, command="gate")
    return SimpleNamespace(advice=advice, found=found, gate=gate, project=project, store=store)


def test_advice_has_the_figures_of_both_vendors(seen):
    results = {(r["hardware"], r["kernel"]): r for r in seen.advice.json["results"]}
    assert (seen.advice.code, seen.advice.json["verdict"], len(results)) == (0, None, 4)
    for card in ("small", "MI300"):
        product, double = results[card, "kernels.product"], results[card, "kernels.double"]
        assert (product["status"], product["spills"]) == ("fits", 0)
        assert (product["matrix_instructions"], double["matrix_instructions"]) == (True, None)
        assert product["registers"] > double["registers"] > 0


def test_an_option_of_the_recording_card_is_left_out_and_said(seen):
    assert seen.advice.out.count("`double` was compiled without maxnreg=64") == 1


def test_a_change_is_blamed_only_for_the_cards_that_it_breaks(seen):
    assert seen.found.code == 1
    assert [(r["kind"], r["kernel"], r["hardware"]) for r in seen.found.json["remarks"]] == [
        ("no_longer_compiles", "kernels.double", "MI300"),
        ("no_longer_fits", "kernels.product", "small"),
        ("not_checked", "kernels.py::untested", None),
    ]
    assert "makes `product` need 8 KiB of shared memory, and small has 4 KiB" in seen.found.out


def test_only_what_differs_is_compiled_and_nothing_twice(seen):
    assert "kernels.steady" not in {r["kernel"] for r in seen.found.json["results"]}
    assert [r["cached"] for r in seen.found.json["base_results"]] == [True, True]


def test_every_output_says_that_nothing_ran(seen):
    for ran in (seen.advice, seen.found):
        for text in (ran.out, ran.markdown, ran.json["label"]):
            assert "compiled, not run" in text
        assert "SIMULATED" in ran.out


def test_a_gate_fails_for_a_card_that_is_not_there(seen):
    assert seen.gate.code == 1, seen.gate
    assert set(seen.gate.outcomes().values()) == {"passed"}
    assert "Kernels (compiled, not run)" in seen.gate.out
    assert "makes `product` need 8 KiB" in seen.gate.out
    [printed] = re.findall(r"\$ gpumatrix compile (.*)", seen.gate.out)
    again = seen.project.run(*printed.split(), command="compile")
    assert again.code == 1 and "makes `product` need 8 KiB" in again.out, again


def test_a_slower_benchmark_shows_how_its_kernel_differs(seen, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUMATRIX_CACHE", seen.project.env["GPUMATRIX_CACHE"])
    (tmp_path / "kernels.py").write_text(KERNELS)
    request = SimpleNamespace(root=seen.project.root, profile=None)
    suites, tree = {"s": Suite("s", kind="benchmark")}, SimpleNamespace(root=tmp_path)
    slower = Finding(FindingKind.SLOWER, "test_kernels.py::test_product", "B200")
    with Store.open(str(seen.store)) as store:
        session = SimpleNamespace(store=store, request=request, matrix=Matrix(), suites=suites)
        (told,) = KernelCheck(session, tree, ["kernels.py"], [], print).on_slowdowns(1, [slower])
    assert told.test == slower.test
    assert "`product`: config N=16, num_stages=3, num_warps=4 -> N=64" in told.message
    assert "shared memory 2 KiB -> 8 KiB" in told.message
