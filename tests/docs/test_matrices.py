"""A reader can paste the manual's examples into a matrix."""

import yaml
from markdown_it import MarkdownIt

from gpumatrix.matrix.load import parse_matrix
from gpumatrix.matrix.schema import MatrixFile


def test_every_matrix_in_the_manual_is_valid(pytestconfig):
    checked = set()
    for page in (pytestconfig.rootpath / "docs").glob("*.md"):
        for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            keys = yaml.safe_load(block.content) if block.info == "yaml" else None
            if isinstance(keys, dict) and keys.keys() & MatrixFile.model_fields.keys():
                parse_matrix("version: 1\n" * ("version" not in keys) + block.content, page)
                checked.add(page.name)
    assert {"matrix.md", "moving.md", "gate.md"} <= checked
