import numpy as np
import pytest
import torch
from torch_geometric.data import TensorAttr
from torch_geometric.loader.utils import filter_custom_store
from torch_geometric.testing import MyGraphStore

from stoker import FeatureStore, InputError, Table


@pytest.mark.parametrize("location", ["host", "disk"])
def test_it_answers_as_pygs_interface_promises(location):
    store, x = FeatureStore(location=location), torch.randn(9, 3)
    store["paper", "x", None] = x
    store.put_tensor(Table(torch.arange(9)), group_name="paper", attr_name="y", index=None)
    for index in (torch.tensor([8, 0, 8]), np.array([1, 7]), slice(2, None, 3), 4):
        assert torch.equal(store["paper", "x", index], x[index])
    assert store.get_tensor_size("paper", "x") == (9, 3)
    assert store.get_tensor_size("paper", "x", slice(4)) == (4, 3)

    store.put_tensor(torch.zeros(2, 3), "paper", "x", torch.tensor([1, 5]))
    assert torch.equal(store["paper", "x", None], x.index_fill(0, torch.tensor([1, 5]), 0))
    assert store.remove_tensor("paper", "x", None) and not store.remove_tensor("paper", "x", None)
    assert [attr.attr_name for attr in store.get_all_tensor_attrs()] == ["y"]
    with pytest.raises(InputError, match="put all its rows first"):
        store.put_tensor(x[:1], "paper", "x", torch.tensor([0]))


def test_an_update_keeps_the_other_rows():
    store = FeatureStore()
    store["paper", "x", None] = torch.arange(4.0)
    assert store.update_tensor(torch.zeros(2), TensorAttr("paper", "x", np.array([1, 3])))
    assert store.view("paper", "x")[np.array([3, 2, 1])].tolist() == [0, 2, 0]


def test_a_cache_that_nothing_would_fill_is_refused():
    with pytest.raises(InputError, match="fill_cache"):
        FeatureStore(location="disk", cache="1MiB")


def test_pygs_own_loader_code_reads_from_it():
    store, x, nodes = FeatureStore(), torch.randn(9, 3), torch.tensor([7, 2])
    store[None, "x", None] = x
    batch = filter_custom_store(store, MyGraphStore(), nodes, nodes[:0], nodes[:0], None)
    assert torch.equal(batch.x, x[nodes])
