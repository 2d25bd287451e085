import pytest

from tests.support.tiny_model import make_tiny_model


@pytest.fixture(scope="session")
def tiny_without_dropout(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("steady"), dropout=0.0)
