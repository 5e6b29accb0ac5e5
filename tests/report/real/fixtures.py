"""The scene, its server and the browser. Each is made once for the module that imports them."""

import math
from contextlib import ExitStack

import pytest

from gpumatrix.summary import status
from tests.report.browser import chromium
from tests.report.helpers import serve_command, served
from tests.report.real.reader import Reader
from tests.report.real.scene import build


@pytest.fixture(scope="module")
def scene(shared_project):
    return build(shared_project)


@pytest.fixture(scope="module")
def driver():
    with chromium() as driver:
        yield driver


@pytest.fixture(scope="module")
def reader(scene, driver):
    """Of the pages of a real ``gpumatrix serve``."""
    with serve_command("--store", scene.store, "--simulated") as (_, said):
        yield Reader(driver, said["pages"])


@pytest.fixture
def reader_of(driver, monkeypatch):
    """Gives a reader of another store. A run that was running when it was copied still is."""
    monkeypatch.setattr(status, "SILENCE_SECONDS", math.inf)
    with ExitStack() as stack:
        yield lambda location: Reader(driver, stack.enter_context(served(location)))
        driver.get("about:blank")  # a running run's page would ask its server again
