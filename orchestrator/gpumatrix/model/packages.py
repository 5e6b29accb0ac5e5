"""Tells an installed package's files from a project's by their path."""


def is_packaged(path: str) -> bool:
    """Whether it is, or lies in, a folder into which Python's installers put packages."""
    enclosed = f"/{path}/"
    return "/site-packages/" in enclosed or "/dist-packages/" in enclosed
