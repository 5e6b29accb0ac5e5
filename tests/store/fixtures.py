"""Empty stores of both kinds. A conftest imports these fixtures."""

import uuid

import pytest

from gpumatrix.store import Store
from tests.store.servers import postgres

PASSWORD = "hunter2secret"


@pytest.fixture(scope="session")
def postgres_server():
    with postgres(PASSWORD) as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    import psycopg

    name = f"t{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return f"{postgres_server}/postgres?options=-csearch_path%3D{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def any_store(location):
    """A store in each kind of database."""
    with Store.open(location) as opened:
        yield opened


@pytest.fixture
def store(tmp_path):
    with Store.open(str(tmp_path / "store")) as opened:
        yield opened
