import pytest
import torch

from irc.ir.op import TABLE

torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--refresh", action="store_true", help="rewrite the golden files")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def own_rules(tmp_path, monkeypatch):
    """A folder for files of rules, and the built-in rules again afterwards."""
    monkeypatch.chdir(tmp_path)
    yield
    for name in TABLE.names():
        TABLE.restore(name)
