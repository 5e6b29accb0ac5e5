import importlib
import inspect
from unittest import mock

from gpumatrix.node.worker import kernel_sources

MODULE = """import types
triton = types.SimpleNamespace(jit=lambda function: function)

@triton.jit
@triton.jit
def kernel():
    return 1
    # still inside

def other(): pass
"""


def test_a_kernels_source_is_that_of_its_file_as_it_is_now(tmp_path, monkeypatch):
    spy = mock.Mock(wraps=inspect.getblock, __name__="getblock")
    monkeypatch.setattr(inspect, "getblock", spy)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "found_ahead.py").write_text(MODULE)
    (tmp_path / "edited_since.py").write_text(MODULE)
    (tmp_path / "broken.py").write_text(MODULE.replace("return 1", "return (1"))
    expected = inspect.getsource(importlib.import_module("found_ahead").kernel)
    kernel_sources.find_ahead([*map(str, tmp_path.glob("*.py")), "absent.py"])
    (tmp_path / "edited_since.py").write_text(MODULE.replace("return", "pass\n    return"))
    spy.reset_mock()

    assert inspect.getsource(importlib.import_module("found_ahead").kernel) == expected
    assert not spy.called
    edited = inspect.getsource(importlib.import_module("edited_since").kernel)
    assert edited == expected.replace("return", "pass\n    return")
