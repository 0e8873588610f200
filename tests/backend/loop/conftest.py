import pytest

from maskloop.loop import rounds
from maskloop.loop.history import Effort
from maskloop.service.context import Resources
from maskloop.settings import load_settings


@pytest.fixture(scope="session")
def resources(tmp_path_factory):
    return Resources(load_settings(workspace=tmp_path_factory.mktemp("loop")))


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setitem(rounds._PLANS, Effort.QUICK, rounds._Plan(0.06, 96, 0))
    monkeypatch.setitem(rounds._PLANS, Effort.THOROUGH, rounds._Plan(0.12, 96, 1))
