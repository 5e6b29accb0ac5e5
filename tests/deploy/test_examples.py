"""The examples' matrices load and lint, and their workflows ask for all that these name."""

import itertools
import re
from datetime import date
from pathlib import Path

import pytest
import yaml

from gpumatrix.matrix import load_matrix
from gpumatrix.matrix.lint import lint
from gpumatrix.workflows.merge.expected import Choice, expected_targets

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["flash-linear-attention", "liger-kernel"])
def test_an_example_is_sound_and_its_jobs_cover_what_it_merges(name, tmp_path):
    matrix = load_matrix(EXAMPLES / name / "hardware_matrix.yaml")
    for suite in matrix.suites.values():
        for path in suite.paths:
            (tmp_path / path).mkdir(parents=True, exist_ok=True)
            (tmp_path / path / "test_any.py").touch()
    assert lint(matrix, tmp_path, date.today()) == []
    text = (EXAMPLES / name / "workflow.yml").read_text()
    assert set(re.findall(r"--profile (\w+)", text)) == matrix.profiles.keys()
    jobs = yaml.safe_load(text)["jobs"]
    axes = jobs[jobs["merge"]["needs"]]["strategy"]["matrix"]
    merged = re.search(r"gpumatrix merge .*--profile (\w+)", text)[1]
    expected = {target[:2] for target in expected_targets(matrix, merged, (), Choice())}
    assert set(itertools.product(axes.get("suite", matrix.suites), axes["variant"])) == expected
