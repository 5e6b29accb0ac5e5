from tests.store.fixtures import (  # noqa: F401
    any_store,
    location,
    postgres_server,
    postgres_url,
    store,
)
