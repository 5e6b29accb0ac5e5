"""Real runs with Triton's compiler, on a node with simulated GPUs and one without any."""

import shutil
from types import SimpleNamespace

import pytest

from gpumatrix.plugin import kernel_cache
from tests.clusters import command_of
from tests.compiling.samples import FILES

pytest.importorskip("triton")


@pytest.fixture(scope="module")
def runs(shared_project, cluster):
    project = shared_project.write(FILES)
    cache = cluster.cache_of("mixed") / "triton"

    def run(*arguments):
        (project.notes / "compiled").unlink(missing_ok=True)
        ran = project.run("--hardware", "B200", "-v", *arguments)
        assert ran.code == 0, ran
        held = sorted(entry.main for _, entry in kernel_cache.entries(cache) if entry.read())
        ttir = (project.notes / "ttir").read_text()
        return SimpleNamespace(ran=ran, compiled=project.lines("compiled"), held=held, ttir=ttir)

    shutil.rmtree(cache, ignore_errors=True)
    first = run()
    shutil.rmtree(cache)
    changed = FILES["library/kernels.py"].replace("scaled(tl.load(x))", "halved(tl.load(x))")
    project.write({"library/kernels.py": changed.replace("constexpr(1)", "constexpr(7)")})
    cold = run("--autotune", "recorded")
    for path in cache.glob("*/shift.ttir"):
        path.write_text("altered")
    project.write(
        {"library/kernels.py": "\n\n" + (project.root / "library/kernels.py").read_text()}
    )
    damaged = run("--autotune", "recorded")
    return SimpleNamespace(first=first, cold=cold, damaged=damaged)


def test_a_first_run_compiles_every_config(runs):
    assert runs.first.held == ["fill.json"] * 3 + ["shift.json"]
    assert "shift 4" in runs.first.compiled


def test_a_cold_node_has_the_changed_kernel_before_its_test_needs_it(runs):
    assert runs.cold.compiled == []
    assert "arith.divf" in runs.cold.ttir
    assert "7.0" in runs.cold.ttir


def test_only_the_configs_of_the_policy_are_compiled_ahead(runs):
    assert runs.cold.held == ["fill.json", "shift.json"]


def test_the_lease_is_taken_when_the_kernels_are_ready(runs):
    log = runs.cold.ran.err
    assert log.index("has its kernels") < log.index("is ours")


def test_damage_costs_one_compilation_and_moved_lines_cost_none(runs):
    assert runs.damaged.compiled == ["shift 4"]
    assert "arith.divf" in runs.damaged.ttir
    assert runs.damaged.held == runs.cold.held


def test_no_compile_server_outlives_its_run(runs, cluster):
    processes = [*cluster.processes("mixed"), *cluster.processes("plain")]
    assert not [p for p in processes if "compile_server" in command_of(p)]
