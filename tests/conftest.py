import pytest
import torch

torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--refresh", action="store_true", help="rewrite the golden files")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
