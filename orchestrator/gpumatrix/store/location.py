"""Where a store is: a folder or a database URL, and how to name it without its password."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from gpumatrix.errors import UsageError

FILE_NAME = "history.db"
_FORMS = "give a folder, sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE"


def redact(url: str) -> str:
    """Hide the password of a URL, also of one too malformed to parse."""
    url = re.sub(r"(?is)(password\s*=\s*)[^&]*", r"\1***", url)
    return re.sub(r"(?s)^((?:[\w+]+:/+)?[^:/]*):.*@", r"\1:***@", url)


@dataclass(frozen=True)
class Location:
    shown: str
    url: URL = field(repr=False)
    file: Path | None = None  # for SQLite
    folder: Path | None = None  # where the user named a folder

    @classmethod
    def parse(cls, text: str) -> Location:
        if not text.strip():
            raise UsageError("--store is empty", _FORMS)
        if not re.match(r"\s*[\w+]{2,}:/|.*password\s*=", text):
            folder = Path(text).expanduser().absolute()
            return cls._sqlite(text, folder / FILE_NAME, folder)
        shown = redact(text)
        try:
            url = make_url(text.strip())
        except (ArgumentError, ValueError):
            raise UsageError(f"store {shown}: not a valid URL", _FORMS) from None
        backend = url.get_backend_name()
        if backend == "sqlite" and url.database and url.database != ":memory:":
            return cls._sqlite(shown, Path(url.database).absolute(), None)
        if backend not in ("postgresql", "postgres"):
            raise UsageError(f"store {shown}: not a database that gpumatrix can use", _FORMS)
        if "@" in f"{url.host}{url.database}":
            raise UsageError(f"store {shown}: not a valid URL", "write @ in a password as %40")
        return cls(shown, url.set(drivername="postgresql+psycopg"))

    @classmethod
    def _sqlite(cls, shown: str, file: Path, folder: Path | None) -> Location:
        return cls(shown, URL.create("sqlite", database=str(file)), file, folder)

    def make_folder(self) -> None:
        if self.file is None:
            return
        self.file.parent.mkdir(parents=True, exist_ok=True)
        if self.folder is None or (self.folder / ".gitignore").exists():
            return
        # A folder that holds the user's own files must not vanish from git.
        if self.folder.name == ".gpumatrix" or not any(self.folder.iterdir()):
            (self.folder / ".gitignore").write_text("*\n")
