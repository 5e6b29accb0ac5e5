"""A server that goes silent, one that is only slow, and databases in other encodings."""

import select
import signal
import socket
import threading
import time
import uuid
from contextlib import contextmanager, suppress

import psutil
import psycopg
import pytest
from sqlalchemy import make_url

from gpumatrix.errors import StoreError, UsageError
from gpumatrix.model import Run
from gpumatrix.store import Store, postgres
from tests.projects import wait_until
from tests.store.samples import add_run, result


class Proxy:
    """Forwards to the test's server. A stalled connection stays open, and carries nothing."""

    def __init__(self, url):
        url = make_url(url)
        self._target = (url.host, url.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.set(port=self._listener.getsockname()[1]).render_as_string(False)
        self._peers, self._stalled = {}, []
        self._stall_present = self._stall_new = self._closed = False
        self._thread = threading.Thread(target=self._forward)
        self._thread.start()

    def stall(self, *, new_ones_too):
        self._stall_new, self._stall_present = new_ones_too, True
        wait_until(lambda: not self._stall_present)

    def close(self):
        self._closed = True
        self._thread.join()
        for one in (self._listener, *self._peers, *self._stalled):
            one.close()

    def _forward(self):
        while not self._closed:
            if self._stall_present:
                self._stalled += self._peers
                self._peers, self._stall_present = {}, False
            for ready in select.select([self._listener, *self._peers], [], [], 0.05)[0]:
                if ready is self._listener and self._stall_new:
                    self._stalled.append(ready.accept()[0])
                elif ready is self._listener:
                    client, server = ready.accept()[0], socket.create_connection(self._target)
                    self._peers |= {client: server, server: client}
                elif ready in self._peers:
                    self._carry(ready)

    def _carry(self, source):
        with suppress(OSError):
            if data := source.recv(65536):
                return self._peers[source].sendall(data)
        other = self._peers.pop(source)
        del self._peers[other]
        source.close()
        other.close()


@pytest.fixture
def proxy(postgres_url):
    proxy = Proxy(postgres_url)
    yield proxy
    proxy.close()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(postgres._Server, "patience", 1.0)


@contextmanager
def frozen(connection):
    """Stops the test's own server, with the session of this connection."""
    session = psutil.Process(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar())
    both = [session.parent(), session]
    try:
        for process in both:
            process.suspend()
        yield
    finally:
        for process in both:
            process.resume()


def test_a_frozen_server_is_an_error_and_the_store_works_after_it(postgres_url, impatient):
    with Store.open(postgres_url) as store:
        add_run(store, [result()])
        silent = pytest.raises(StoreError, match=r"not answered for \d+ s\nhint: check that")
        with silent, store.writing() as connection, frozen(connection):
            connection.exec_driver_sql("DELETE FROM runs")
        with pytest.raises(StoreError, match="has stopped answering"):
            store.runs()
    with Store.open(postgres_url) as store:
        assert len(store.runs()) == 1


def test_a_lost_connection_is_an_error_though_the_server_answers_others(proxy, impatient):
    with Store.open(proxy.url) as store:
        with pytest.raises(StoreError, match="not answered"), store.reading() as connection:
            proxy.stall(new_ones_too=False)
            connection.exec_driver_sql("SELECT 1")
        assert store.runs() == []


def test_a_server_at_work_is_waited_for(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "_HURRIED_SECONDS", 1.5)
    with Store.open(postgres_url) as store, store.reading() as connection:
        store.hurry()
        assert connection.exec_driver_sql("SELECT 7 FROM pg_sleep(2)").scalar() == 7


@pytest.mark.cpu_only
def test_sigterm_ends_a_run_whose_server_is_silent(joined, proxy):
    waits = "import time\ndef test_waits(): (NOTES / 'began').touch(); time.sleep(600)"
    # By itself, the run would wait for half an hour.
    store = f"{proxy.url}&connect_timeout=600"
    running = joined.write({"test_a.py": waits}).start("--hardware=cpu", "--store", store)
    wait_until((joined.notes / "began").exists)
    proxy.stall(new_ones_too=True)
    time.sleep(0.2)
    running.process.send_signal(signal.SIGTERM)
    ran = running.wait()
    assert (ran.code, "Traceback" in ran.err) == (3, False), ran
    assert "the server has " in ran.err


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_that_cannot_hold_all_text_is_refused(postgres_server, encoding):
    name = f"t{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
    with pytest.raises(UsageError, match=rf"(?s)encoding is {encoding}.*hint: .*UTF8"):
        Store.open(f"{postgres_server}/{name}")
    with pytest.raises(UsageError, match="no store at"):
        Store.open(f"{postgres_server}/{name}", create=False)


def test_the_clients_encoding_loses_no_text(postgres_url, monkeypatch):
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    with Store.open(postgres_url) as store:
        run = add_run(store, [result("t.py::test[≤]")])
        assert [r.test for r in store.results(run.id)] == ["t.py::test[≤]"]


def test_hints_follow_codes_and_not_words(any_store):
    missing = pytest.raises(StoreError, match=r"(?s)is locked.*hint: restore it")
    with missing, any_store.reading() as connection:
        connection.exec_driver_sql('SELECT * FROM "is locked"')


def test_a_database_with_other_tables_of_our_names_is_left_alone(location):
    with Store.open(location) as store, store.writing() as connection:
        connection.exec_driver_sql("DROP TABLE gpumatrix_version")
    with pytest.raises(StoreError, match="hint: this database holds something else"):
        Store.open(location).begin_run(Run())
