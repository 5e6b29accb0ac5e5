"""The real recorder in a plain pytest process, and the real selection on edited files."""

import hashlib
import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import gpumatrix
from gpumatrix.analysis.reuse.selection import Present, select
from gpumatrix.engine.recorded import outside_of
from tests.projects import clean_environment

RECORD = """
import os, pickle, sys, pytest
from gpumatrix.model.inputs import Recording
from gpumatrix.plugin.inputs.plugin import InputsPlugin

folder, recording = sys.argv[1], Recording()

class Collected:
    def pytest_collection_finish(self, session):
        recording.collected = dict.fromkeys(item.nodeid for item in session.items)

os.mkdir(f"{folder}/pytest")
recorder = InputsPlugin(os.getcwd(), recording.observe, f"{folder}/pytest/own")
options = [f"--basetemp={folder}/pytest/own", "-p", "no:cacheprovider", *sys.argv[2:]]
code = pytest.main(options, [recorder, Collected()])
with open(f"{folder}/recording", "wb") as file:
    pickle.dump(recording, file)
sys.exit(code)
"""


class RecordedTree:
    """``$OUTSIDE`` in a file is a folder beside the project."""

    def __init__(self, folder: Path, files, *options, python=sys.executable):
        self.root, self.outside = folder / "project", folder / "outside"
        self.outside.mkdir()
        (self.outside / "setting").write_text("1")
        self.files = {name: self._bytes(text) for name, text in files.items()}
        for name, data in self.files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(data)
        paths = [str(self.root), str(Path(gpumatrix.__file__).parent.parent)]
        done = subprocess.run(
            [python, "-c", RECORD, folder, *options],
            cwd=self.root,
            env=clean_environment()
            | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        self.recording = pickle.loads((folder / "recording").read_bytes())
        self.recording.files = _ids(self.files)

    def select(self, changes, **more):
        """A change is a file's new text, None to remove it, or a pair of old and new parts."""
        files = dict(self.files)
        for name, change in changes.items():
            if change is None:
                del files[name]
            elif isinstance(change, tuple):
                old, new = (part.encode() for part in change)
                assert old in files[name], change
                files[name] = files[name].replace(old, new, 1)
            else:
                files[name] = self._bytes(change)
        given = {"outside": outside_of(self.recording), "read_recorded": self.files.get, **more}
        return select(self.recording, Present(files=_ids(files), read=files.get, **given))

    def names(self, selection):
        """Of the tests that must run, without "test_"; or "all"."""
        if selection.everything:
            return "all"
        return {test.partition("::test_")[2] for test in selection.tests}

    def _bytes(self, text):
        return textwrap.dedent(text).replace("$OUTSIDE", str(self.outside)).encode()


def _ids(files):
    return {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
