import pytest

from tests.clusters import Cluster
from tests.projects import Project
from tests.tiers import (  # noqa: F401
    pytest_configure,
    pytest_ignore_collect,
    pytest_itemcollected,
    pytest_runtest_protocol,
)


@pytest.fixture
def project(tmp_path):
    """A project whose runs start a private Ray, unless it joins a cluster."""
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Saves each run the start of Ray: a node without a GPU, and one with two kinds of them."""
    with Cluster(tmp_path_factory.mktemp("nodes")) as cluster:
        yield cluster.add_node("plain").add_node("mixed", "L4=2,B200=1")


@pytest.fixture
def joined(project, cluster):
    return project.join(cluster)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory, cluster):
    """Like ``joined``, for one run that the tests of a module look at from several sides."""
    project = Project(tmp_path_factory.mktemp("shared")).join(cluster)
    yield project
    project.close()
