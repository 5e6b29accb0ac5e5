"""Tells an installed package's files from a project's by their path."""

import functools
import os
import re

_top_entry = re.compile(r".*/(site|dist)-packages/[^/]+").match
_is_link = functools.cache(os.path.islink)


def is_packaged(path: str) -> bool:
    """Whether it is, or lies in, a folder into which Python's installers put packages."""
    enclosed = f"/{path}/"
    return "/site-packages/" in enclosed or "/dist-packages/" in enclosed


def is_linked(path: str) -> bool:
    """Whether its package is installed as a link to another place, as by ``flit --symlink``."""
    entry = _top_entry(path)
    return entry is not None and _is_link(entry[0])
