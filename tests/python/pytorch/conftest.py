import datetime

import pytest


@pytest.fixture(scope="session")
def world():
    import torch.distributed as dist

    dist.init_process_group("sley", timeout=datetime.timedelta(minutes=5))
    yield dist.group.WORLD
    dist.destroy_process_group()


@pytest.fixture
def rank(world):
    """All ranks then draw the same numbers, so each can work out the whole result."""
    import torch

    torch.manual_seed(0)
    return world.rank()


@pytest.fixture
def size(world):
    return world.size()
