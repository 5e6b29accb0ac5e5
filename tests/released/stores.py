"""The stores that the release wrote, kept as SQL, and what it reported from them."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

FOLDER = Path(__file__).with_name("0.1.0")


def kept(name):
    file = FOLDER / name
    text = gzip.decompress(file.read_bytes()).decode() if file.suffix == ".gz" else file.read_text()
    return json.loads(text) if ".json" in file.suffixes else text


def dialect(location):
    return "postgresql" if "://" in location else "sqlite"


def restore(location):
    """Put the release's store in an empty place, without any of gpumatrix's code."""
    script = kept(f"{dialect(location)}.sql.gz")
    if dialect(location) == "sqlite":
        Path(location).mkdir(exist_ok=True)
        with closing(sqlite3.connect(Path(location, "history.db"))) as connection:
            connection.executescript(script)
            connection.execute("PRAGMA journal_mode = WAL")
    else:
        import psycopg

        with psycopg.connect(location) as connection:
            connection.execute(script)
    return location
