"""What the standard library of Python 3.10 lacks, for code that runs in the tests' interpreter."""

import sys
from collections.abc import Sequence

if sys.version_info >= (3, 11):
    from enum import StrEnum
else:
    from enum import Enum

    class StrEnum(str, Enum):
        __str__ = str.__str__
        __format__ = str.__format__


def members_of(error: BaseException) -> Sequence[BaseException]:
    """Those of an exception group, be it Python's own or, on 3.10, that of pytest's backport."""
    is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)
    return getattr(error, "exceptions", ()) if is_group else ()


__all__ = ["StrEnum", "members_of"]
