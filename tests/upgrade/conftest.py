import pytest

from tests.support.releases import Environment, check_out
from tests.support.rig import ROOT


@pytest.fixture(scope="session")
def old_source(tmp_path_factory):
    return check_out("0.1", tmp_path_factory.mktemp("source-0.1"))


@pytest.fixture(scope="module")
def old(old_source, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("old"), old_source)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("new"), ROOT)
