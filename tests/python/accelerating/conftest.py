import pytest
import torch
from torch_geometric.data import Data

import stoker


@pytest.fixture
def accelerated():
    with stoker.accelerate() as acceleration:
        yield acceleration


@pytest.fixture
def data():
    torch.manual_seed(0)
    return Data(x=torch.rand(60, 8), y=torch.arange(60), edge_index=torch.randint(60, (2, 400)))
