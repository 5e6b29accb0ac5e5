"""The metadata that all tables share, and the kinds of column that they are made of."""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    Column,
    Integer,
    MetaData,
    Text,
)

metadata = MetaData()


def key(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def serial() -> Column[Any]:
    return Column("id", Integer, primary_key=True)


def required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def added(name: str, default: Any, kind: Any = Text) -> Column[Any]:
    """A column that a migration has added, and the value that it gave to the older rows."""
    return Column(name, kind, nullable=False, server_default=default)
