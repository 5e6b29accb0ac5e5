"""What the standard library of Python 3.10 lacks, for code that runs in the tests' interpreter."""

import sys

if sys.version_info >= (3, 11):  # noqa: UP036
    from enum import StrEnum
else:
    from enum import Enum

    class StrEnum(str, Enum):  # noqa: UP042
        __str__ = str.__str__
        __format__ = str.__format__


__all__ = ["StrEnum"]
