"""What is read from a tree beside a kernel's text."""

import itertools
import json

import pytest

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

FILES = {
    "sizes.py": "WARPS = [2, 4]\nTILE = 64\nUNUSED = 1\n",
    "ops.py": """
import triton
import triton.language as tl
from sizes import TILE, WARPS

SCALE = tl.constexpr(2 * 3)
def configs():
    return [triton.Config({"B": 32}, num_warps=warps) for warps in WARPS]

@triton.autotune(configs=configs(), key=[])
@triton.jit
def k(x, T: tl.constexpr, B: tl.constexpr):
    tl.store(x, SCALE)

def launch(x):
    k[(1,)](x, TILE)
""",
    "other.py": "import ops\ndef again(x):\n    ops.k[(1,)](x, 16)\n",
}
NAMES = {"tl": {"module": "triton.language"}, "SCALE": {"constexpr": 6}}
RECORD = {"module": "ops", "name": "k", "file": "ops.py", "kind": "JITFunction", "names": NAMES}
RECORD |= {"noinline": False, "line": 10, "text": ""}


@pytest.fixture
def read(tmp_path):
    from gpumatrix.plugin.triton.declarations import read_kernel

    numbers = itertools.count()

    def read(old="", new=""):
        (root := tmp_path / str(next(numbers))).mkdir()
        for name, text in FILES.items():
            (root / name).write_text(text.replace(old, new))
        return read_kernel(json.dumps([RECORD]), root, ["other.py"])

    return read


@pytest.mark.parametrize(
    ("old", "new", "differing"),
    [
        ("UNUSED = 1", "UNUSED = 2", set()),
        ("SCALE = ", "# moved\n\nSCALE = ", set()),
        ("x, SCALE)", "x, SCALE + 1)", {"content"}),
        ("[2, 4]", "[8]", {"configs", "tuning"}),
        ("TILE = 64", "TILE = 256", {"launching"}),
        ("(x, 16)", "(x, 512)", {"launching"}),
        ("2 * 3", "2 * 4", {"computed"}),
    ],
)
def test_each_edit_shows_in_its_own_place(read, old, new, differing):
    before, after = read()._asdict(), read(old, new)._asdict()
    assert {field for field in before if before[field] != after[field]} == differing


@pytest.mark.parametrize(
    "text",
    [
        "import torch\nWARPS = [2] if torch.cuda.is_available() else [4]",
        "import os\nWARPS = [int(os.environ.get('WARPS', 2))]",
        "WARPS = [2]\nWARPS.append(4)",
        "WARPS = [2]\nWARPS[0] = 4",
        "WARPS = [2]\nif len(TILE):\n    WARPS = [4]",
    ],
)
def test_configs_that_only_running_would_tell_are_not_guessed(read, text):
    assert [dict(config)["num_warps"] for config in read().configs] == [2, 4]
    source = read("WARPS = [2, 4]", text)
    assert (source.problem, source.configs, source.tuned_names) == ("", None, {"B"})
