"""The pages of real runs, in a real browser.

The tests are in ``real/``, by subject. They are collected here, so that xdist gives all of them to
one worker, and the scene is built once. So the names of their functions must differ.
"""

import importlib
import pkgutil
from pathlib import Path

PACKAGE = "tests.report.real"

for _found in pkgutil.iter_modules([str(Path(__file__).with_name("real"))]):
    _module = importlib.import_module(f"{PACKAGE}.{_found.name}")
    for _name, _value in vars(_module).items():
        if callable(_value) and getattr(_value, "__module__", None) == _module.__name__:
            assert _name not in globals(), f"two modules define {_name}"
            globals()[_name] = _value
