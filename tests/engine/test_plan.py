import pytest

from gpumatrix.engine import Request
from gpumatrix.engine.plan import make_plan
from gpumatrix.errors import UsageError
from gpumatrix.matrix import load_matrix

MATRIX = """
version: 1
suites:
  fast: {paths: [suites/fast], env: {A: b}}
  slow: {paths: [suites/slow]}
profiles:
  nightly: {hardware: [L4, H100], suites: [slow]}
"""


@pytest.fixture
def plan(project):
    files = ["suites/fast/test_a.py", "suites/slow/test_b.py", "other/test_c.py"]
    project.write({"hardware_matrix.yaml": MATRIX, **dict.fromkeys(files, "")})
    matrix = load_matrix(project.root / "hardware_matrix.yaml")
    return lambda **asked: make_plan(Request(root=project.root, **asked), matrix)


@pytest.mark.parametrize(
    ("asked", "paths", "partial"),
    [
        ({}, {"fast": ("suites/fast",), "slow": ("suites/slow",)}, False),
        ({"profile": "nightly"}, {"slow": ("suites/slow",)}, False),
        ({"profile": "nightly", "hardware": ["l4"]}, {"slow": ("suites/slow",)}, True),
        ({"suites": ["fast"]}, {"fast": ("suites/fast",)}, True),
        ({"paths": ["./suites/fast/test_a.py::t"]}, {"fast": ("suites/fast/test_a.py::t",)}, True),
        ({"paths": ["other/"]}, {"default": ("other",)}, True),
        ({"paths": ["suites"], "suites": ["slow"]}, {"slow": ("suites/slow",)}, True),
    ],
)
def test_which_suites_run(plan, asked, paths, partial):
    made = plan(**asked)
    assert {name: suite.paths for name, suite in made.suites.items()} == paths
    assert made.partial is partial


def test_a_folder_that_holds_suites_runs_each_test_once(plan):
    suites = plan(paths=["."]).suites
    assert suites["fast"].env == {"A": "b"}
    assert suites["default"].args == ("--ignore=suites/fast", "--ignore=suites/slow")


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"profile": "nighty"}, "unknown profile 'nighty'.*\n.*nightly"),
        ({"suites": ["fats"]}, "unknown suite 'fats'"),
        ({"paths": ["nowhere"]}, "nowhere: no such file"),
        ({"paths": ["other"], "suites": ["fast"]}, "in none of the suites"),
        ({"paths": [".."], "address": "head:6379"}, "outside"),
        ({"simulate": "L4=0"}, "cannot read 'L4=0'"),
        ({"simulate": "L4=two"}, "cannot read 'L4=two'"),
        ({"simulate": "L5=1"}, "unknown hardware 'L5'"),
        ({"simulate": "L4=1", "address": "head:6379"}, "cannot go with --address"),
        ({"timeout": float("nan")}, "--timeout"),
        ({"workers_per_device": 0}, "--workers-per-device: 0"),
        ({"retries": -1}, "--retries: -1"),
    ],
)
def test_wrong_usage(plan, asked, complaint):
    with pytest.raises(UsageError, match=complaint):
        plan(**asked)
