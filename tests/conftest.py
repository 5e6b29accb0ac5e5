import contextlib
import functools

import pytest

from tests.clusters import Cluster
from tests.projects import Project
from tests.store.fixtures import any_store, location, postgres_server, postgres_url, store  # noqa: F401
from tests.tiers import (  # noqa: F401
    pytest_configure,
    pytest_ignore_collect,
    pytest_itemcollected,
    pytest_runtest_protocol,
)

pytest.register_assert_rewrite("tests.report.real")


@pytest.fixture
def project(tmp_path):
    """A project whose runs start a private Ray, unless it joins a cluster."""
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture(scope="session")
def clusters(tmp_path_factory):
    """Each is started once, which saves every run the start of Ray."""

    @functools.cache
    def started(cpu_only, all_plugins):
        cluster = Cluster(tmp_path_factory.mktemp("nodes"), all_plugins=all_plugins)
        stack.enter_context(cluster).add_node("plain")
        return cluster if cpu_only else cluster.add_node("mixed", "L4=2,B200=1")

    def for_marks(node):
        return started(*(bool(node.get_closest_marker(m)) for m in ("cpu_only", "all_plugins")))

    with contextlib.ExitStack() as stack:
        yield for_marks


@pytest.fixture(scope="session")
def cluster(clusters, request):
    """A node without a GPU, and one with two kinds of them. Of pytest's plugins they load xdist."""
    return clusters(request.session)


@pytest.fixture
def joined(project, clusters, request):
    """A project on ``cluster``, or on one that the marks `cpu_only` and `all_plugins` ask for."""
    return project.join(clusters(request.node))


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory, clusters, request):
    """Like ``joined``, for one run that the tests of a module look at from several sides."""
    project = Project(tmp_path_factory.mktemp("shared")).join(clusters(request.node))
    yield project
    project.close()
