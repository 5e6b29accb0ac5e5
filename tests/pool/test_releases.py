"""What lets gpumatrix join any release of Ray in its range."""

import ast
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import gpumatrix
from gpumatrix.pool import shipping
from gpumatrix.pool.ray_release import RayRelease

PACKAGE = Path(gpumatrix.__file__).parent
STARTS_THE_PRIVATE_POOL = PACKAGE / "pool/ray_host.py"


def private_names(source):
    """Dotted names below ``ray`` with a private part, in imports, expressions and strings."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            names.add(ast.unparse(node))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
    hidden = ("._", ".experimental")
    ours = (name.replace(".__version__", "") for name in names if name.startswith("ray."))
    return {name for name in ours if any(part in name for part in hidden)}


@pytest.mark.parametrize(
    "source",
    [
        "import ray._private.state",
        "from ray import _raylet",
        "from ray._private import services",
        "ray._private.worker.logs = False",
        "ray.get_runtime_context()._get_current_task_id()",
        "import_module('ray._private.thirdparty.pynvml')",
    ],
)
def test_a_private_name_is_found(source):
    assert private_names(source)


def test_only_the_private_pools_start_uses_private_names():
    sources = {path: path.read_text() for path in PACKAGE.rglob("*.py")}
    using = {path for path, text in sources.items() if "ray" in text and private_names(text)}
    assert using == {STARTS_THE_PRIVATE_POOL}


def test_an_autoscaler_is_asked_in_the_way_that_its_release_understands():
    old, new = RayRelease(2, 50).demand_for("L4"), RayRelease(2, 51).demand_for("L4")
    assert old == {"bundles": [{"GPU": 1, "accelerator_type:L4": 0.001}]}
    assert new["bundle_label_selector"] == [{"ray.io/accelerator-type": "L4"}]


def test_a_node_without_nvmls_bindings_gets_the_drivers(tmp_path):
    zipfile.ZipFile(io.BytesIO(shipping.own_code())).extractall(tmp_path)
    script = """
import sys
from gpumatrix.devices import discovery, nvidia
discovery.discover()
print(sys.modules[nvidia.SHIPPED_NVML].nvmlInit.__name__, "pynvml" in sys.modules)
"""
    without_packages = [sys.executable, "-S", "-E", "-c", script]
    assert subprocess.check_output(without_packages, cwd=tmp_path, text=True) == "nvmlInit False\n"
