"""The pages of real runs, in a real browser.

The tests are in ``real/``, by subject. They are collected here, so that xdist gives all of them to
one worker, and the scene is built once.
"""

import pytest

pytest.register_assert_rewrite("tests.report.real")

from tests.report.real.bisected import *  # noqa: E402, F403
from tests.report.real.fixtures import *  # noqa: E402, F403
from tests.report.real.minutes import *  # noqa: E402, F403
from tests.report.real.morning import *  # noqa: E402, F403
