"""What makes a test process start quickly must not show in its tests."""

import os

import pytest


def test_a_warm_process_has_the_conftests_variables_and_its_own_random_numbers(joined):
    joined.write(
        {
            "conftest.py": """
            import importlib.util, os, sys
            print("torch" in sys.modules, file=open(NOTES / "warm", "a"))
            importlib.util.find_spec("torch")
            os.environ["TORCH_SHOW_CPP_STACKTRACES"] = "1"
            os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
            import torch
            """,
            "test_a.py": """
            import os, pytest, torch

            @pytest.mark.parametrize("n", range(3))
            def test_a(n):
                print(torch.get_num_threads(), torch.rand(1).item(), file=open(NOTES / "seen", "a"))
                os._exit(1)
            """,
        }
    )
    joined.run("--hardware", "B200", "--retries", 0)
    assert joined.lines("warm") == ["False", "False", "True", "True"]  # with the controller
    threads, numbers = zip(*map(str.split, joined.lines("seen")), strict=True)
    assert set(threads) == {"1"}
    assert len(set(numbers)) == 3


def without_bytecode(project):
    (project.notes / "torch").mkdir()
    (project.notes / "torch/__init__.py").touch()
    env = "{PYTHONPATH: $NOTES, PYTHONDONTWRITEBYTECODE: '1'}"
    matrix = f"version: 1\nsuites:\n  s: {{paths: [test_a.py], env: {env}}}"
    project.write({"hardware_matrix.yaml": matrix})


@pytest.mark.cpu_only
def test_caches_are_local_to_the_node_and_stay_warm(joined):
    """Also bytecode, where torch has none and the environment forbids writing it beside torch."""
    without_bytecode(joined)
    test = """
    import os, torch
    def test_a():
        assert os.path.exists(torch.__cached__)
        print(os.environ["TRITON_CACHE_DIR"], torch.__cached__, file=open(NOTES / "caches", "a"))
    """
    joined.write({"test_a.py": test})
    assert [joined.run("--hardware", "cpu").code, joined.run("--hardware", "cpu").code] == [0, 0]
    first, second = joined.lines("caches")
    assert first == second
    assert all("/plain/" in cache for cache in first.split())
    assert not (joined.notes / "torch/__pycache__").exists()


def test_cached_bytecode_hides_no_change_and_goes_with_its_source(project):
    """As in an image whose files all have one mtime."""
    without_bytecode(project)

    def run(files):
        project.write(files)
        for name in files:
            os.utime(project.root / name, (1, 1))
        return project.run().outcomes()

    def cached():
        files = (project.notes.parent / "cache/bytecode").rglob("*.pyc")
        return {file.name.partition(".")[0]: file.stat().st_mtime_ns for file in files}

    test = "import kernel, torch\ndef test_a(): assert kernel.x == 1\ndef test_b(): assert 1"
    first = run({"kernel.py": "x = 1", "test_a.py": f"import gone\n{test}", "gone.py": ""})
    assert first == {"test_a": "passed", "test_b": "passed"}
    before = cached()
    (project.root / "gone.py").unlink()
    second = run({"kernel.py": "x = 2", "test_a.py": f"import time\n{test[:-1]}0"})
    assert second == {"test_a": "failed", "test_b": "failed"}
    assert before.keys() - cached().keys() == {"gone"}
    assert cached()["argparse"] == before["argparse"]


def test_tests_get_the_garbage_collector_as_python_or_their_project_has_set_it(joined):
    test = """
    import gc, subprocess, sys
    def test_a():
        show = "import conftest, gc; print(gc.isenabled(), gc.get_threshold())"
        plain = subprocess.check_output([sys.executable, "-c", show], text=True)
        assert f"{gc.isenabled()} {gc.get_threshold()}\\n" == plain
    """
    for conftest in ("", "import gc; gc.set_threshold(123, 4, 5)"):
        joined.write({"conftest.py": conftest, "test_a.py": test})
        assert joined.run("--hardware", "B200").outcomes() == {"test_a": "passed"}
