import pytest

from maskloop.api.encoders import load_encoders
from maskloop.loop import train
from maskloop.loop.round import Effort
from maskloop.settings import load_settings
from maskloop.workspace import Workspace


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """Its cache lets the tests encode each image once."""
    return Workspace(tmp_path_factory.mktemp("loop"))


@pytest.fixture(scope="session")
def encoders(workspace):
    return load_encoders(load_settings(), workspace)


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setitem(train._BUDGETS, Effort.QUICK, train._Budget(0.06, 96, 0))
    monkeypatch.setitem(train._BUDGETS, Effort.THOROUGH, train._Budget(0.12, 96, 1))
