"""Which conftests make their workers wait for the controller's import."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gpumatrix.node.worker.controller.nodes import on_asking_for_role

GET = "os.environ.get('PYTEST_XDIST_WORKER')"


def waits_for_controller(file):
    waited = []
    # In a thread, since under xdist this one's stack has code that spells the variables.
    with on_asking_for_role(lambda: waited.append(True)), ThreadPoolExecutor(1) as thread:
        thread.submit(exec, compile(file.read_text(), str(file), "exec"), {}).result()
    return bool(waited)


@pytest.mark.parametrize(
    ("source", "waits"),
    [
        (f"w = {GET}\nif os.getenv('X') == '1' and w and w.startswith('gw'): gpu = w[2:]", False),
        ("if 'PYTEST_XDIST_WORKER' in os.environ: port = 1", False),
        ("if os.getenv('PYTEST_XDIST_WORKER') is not None: port = 1", False),
        ("copy = dict(os.environ)\nown = {k: v for k, v in os.environ.items()}", False),
        (f"w = {GET}\nif w: gpu = 1\ncopy = os.environ.copy()", False),
        ("NAME = 'PYTEST_XDIST_WORKER'\ndef role(): return os.getenv(NAME)\nrole()", True),
        (f"if not {GET}: built = 1", True),
        (f"if {GET}: pass\nelse: built = 1", True),
        (f"w = {GET}\nif w: port = 1\nif w is None: built = 1", True),
        (f"w = {GET}\nif w: port = 1\ndef build(): return w\nbuild()", True),
        ("if os.environ.get('PYTEST_XDIST_WORKER', 'master'): built = 1", True),
        (f"def is_worker(): return {GET}\nis_worker()", True),
    ],
)
def test_a_worker_waits_unless_only_workers_branch(tmp_path, monkeypatch, source, waits):
    monkeypatch.setenv(GET.split("'")[1], "gw0")  # spelled here, it would be on the stack
    (file := tmp_path / "conftest.py").write_text(f"import os\n{source}\n")
    assert waits_for_controller(file) == waits
