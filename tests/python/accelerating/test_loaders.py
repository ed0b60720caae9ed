"""Pyg-lib is not installed here, so whatever samples at all does so on Stoker's engine."""

import inspect
import os
import pickle
from contextlib import nullcontext

import pytest
import torch
import torch_geometric
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import (
    DataLoader,
    LinkLoader,
    LinkNeighborLoader,
    NeighborLoader,
    NodeLoader,
    RandomNodeLoader,
)
from torch_geometric.nn import GraphSAGE
from torch_geometric.sampler import NegativeSampling, NeighborSampler, NodeSamplerInput

import stoker
from stoker.runtime.stages import StagedLoader


def assert_has_every_neighbour(batch, data, seeds):
    into_seeds = data.edge_index[:, torch.isin(data.edge_index[1], torch.as_tensor(seeds))]
    assert sorted(batch.n_id[batch.edge_index].t().tolist()) == sorted(into_seeds.t().tolist())
    assert torch.equal(batch.x, data.x[batch.n_id])


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (NeighborLoader, lambda data: NeighborLoader(data, [-1], batch_size=2, num_workers=2)),
        (NodeLoader, lambda data: NodeLoader(data, NeighborSampler(data, [-1]), batch_size=2)),
        (LinkNeighborLoader, lambda data: LinkNeighborLoader(data, [-1], torch.arange(2)[:, None])),
        (
            LinkLoader,
            lambda data: LinkLoader(data, NeighborSampler(data, [-1]), torch.arange(2)[:, None]),
        ),
    ],
)
def test_classes_that_were_imported_before_are_taken_over(kind, make, data, accelerated):
    loader = make(data)
    assert isinstance(loader, StagedLoader) and isinstance(loader, kind)
    assert repr(loader) == f"{kind.__name__}()"
    assert isinstance(getattr(loader, "node_sampler", None) or loader.link_sampler, NeighborSampler)
    for each in (loader, pickle.loads(pickle.dumps(loader))):
        assert_has_every_neighbour(batch := next(iter(each)), data, [0, 1])
    assert b"stoker" not in pickle.dumps(batch)
    assert repr(accelerated) == f"took over NeighborSampler (1 sampler), {kind.__name__} (1 loader)"


def test_pygs_own_inference_takes_the_loader(data, accelerated):
    model = GraphSAGE(8, 8, 2).eval()
    out = model.inference(NeighborLoader(data, [-1], batch_size=16))
    torch.testing.assert_close(out, model(data.x, data.edge_index))


def test_torchs_seed_decides_the_batches(data, accelerated):
    def passes(seed):
        torch.manual_seed(seed)
        loader = NeighborLoader(data, [2, 2], batch_size=16, shuffle=True)
        return [[batch.n_id.tolist() for batch in loader] for _ in range(2)]

    first, second = passes(3)
    assert passes(3) == [first, second] and first != second and passes(4)[0] != first


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "filter_per_worker": False}], ids=str)
@pytest.mark.parametrize("in_place", [True, False])
def test_rows_written_between_batches_are_never_stale(in_place, options, data, accelerated):
    for step, batch in enumerate(NeighborLoader(data, [3], batch_size=10, **options)):
        assert torch.equal(batch.y, batch.n_id + step)
        data.y = data.y.add_(1) if in_place else data.y + 1
    assert step == 5


def test_a_new_fanout_holds_from_the_next_pass(data, accelerated):
    loader = NeighborLoader(data, [1], batch_size=2)
    assert next(iter(loader)).num_edges == 2
    loader.node_sampler.num_neighbors = [-1]
    assert_has_every_neighbour(next(iter(loader)), data, [0, 1])


def test_a_new_batch_size_holds_from_the_next_pass(data, accelerated):
    graphs = [Data(x=torch.ones(1, 1))] * 60
    for loader in NeighborLoader(data, [0], batch_size=2), DataLoader(graphs, batch_size=2):
        next(iter(loader))
        loader.batch_sampler.batch_size = 25
        assert len(loader) == 3 and [batch.num_nodes for batch in loader] == [25, 25, 10]


class OwnLinkLoader(LinkNeighborLoader):
    pass


@pytest.mark.parametrize("kind", [LinkNeighborLoader, OwnLinkLoader])
def test_new_negatives_hold_from_the_next_pass(kind, data, accelerated):
    def negatives():
        batch = next(iter(loader))
        return batch.n_id[batch.dst_neg_index].flatten().tolist()

    loader = kind(data, [0], batch_size=2, neg_sampling="triplet")
    assert len(negatives()) == 2
    loader.neg_sampling.dst_weight = (torch.arange(60) == 7).float()
    assert negatives() == [7, 7]
    loader.neg_sampling.dst_weight.copy_(torch.arange(60) == 9)
    assert negatives() == [9, 9]
    loader.neg_sampling = NegativeSampling("triplet", 3)
    assert len(negatives()) == 6


@pytest.mark.parametrize("lightest", [0, 1])
def test_edges_of_weight_0_are_left_to_pyg_lib(lightest, data, accelerated, monkeypatch):
    monkeypatch.setattr(torch_geometric.typing, "WITH_PYG_LIB", True)
    data.edge_weight = torch.arange(400.0) + lightest
    loader = NeighborLoader(data, [-1], weight_attr="edge_weight")
    assert (type(loader.node_sampler) is NeighborSampler) == (lightest == 0)


def test_a_subclass_keeps_its_methods_and_gets_stokers_sampler(data, accelerated, capsys):
    class Marking(NeighborLoader):
        def filter_fn(self, out):
            return super().filter_fn(out).update({"marked": True})

    loader = Marking(data, [-1], batch_size=2)
    batch = next(iter(loader))
    assert type(loader) is Marking and batch.marked
    assert_has_every_neighbour(batch, data, [0, 1])
    assert capsys.readouterr().err == (
        "stoker: Marking stays PyG's: Stoker has no loader of this class\n"
    )


def test_a_method_that_the_script_puts_on_pygs_class_is_obeyed(data, accelerated, monkeypatch):
    monkeypatch.setattr(NodeLoader, "filter_fn", lambda loader, out: out.node.tolist())
    assert next(iter(NeighborLoader(data, [0], batch_size=2))) == [0, 1]


def test_a_transform_stays_in_the_workers(data, accelerated):
    def transform(batch):
        return batch.update({"process": os.getpid()})

    (batch,) = NeighborLoader(
        data, [-1], torch.arange(2), batch_size=2, num_workers=1, transform=transform
    )
    assert batch.process != os.getpid()
    assert_has_every_neighbour(batch, data, [0, 1])


@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
def test_what_stoker_refuses_is_pygs_with_the_reason(data, accelerated, capsys):
    data.y = data.y[:7]
    loader = NeighborLoader(data, [2])
    assert type(loader) is NeighborLoader and type(loader.node_sampler) is NeighborSampler
    assert len(loader.node_sampler.row) == data.num_edges and len(loader) == data.num_nodes
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("stoker: NeighborSampler stays PyG's: y ")


def test_the_scripts_mistake_gets_pygs_error(data, accelerated):
    with pytest.raises(ValueError, match="batch_size should be a positive integer"):
        NeighborLoader(data, [2], batch_size=-1)


def test_small_graphs_come_as_from_pyg(capsys):
    graphs = [Data(x=torch.rand(n, 2), edge_index=torch.randint(n, (2, 5))) for n in range(1, 9)]

    def batches():
        torch.manual_seed(0)
        return [each.to_dict() for each in DataLoader(graphs, 3, True, follow_batch=["x"])]

    expected = batches()
    with stoker.accelerate():
        torch.testing.assert_close(batches(), expected, rtol=0, atol=0)
        assert isinstance(next(iter(stoker.DataLoader(graphs))), Batch)
        list(RandomNodeLoader(graphs[-1], 2))
    assert capsys.readouterr().err.splitlines() == [
        "stoker: RandomNodeLoader stays PyG's: Stoker has no loader of this class",
        "stoker: took over DataLoader (1 loader); left to PyG: RandomNodeLoader (1 loader)",
    ]


@pytest.mark.parametrize("hooked", [True, False])
def test_lightning_makes_the_loader_again_for_a_ranks_share(hooked, data, accelerated):
    from lightning.fabric.utilities.data import _replace_dunder_methods
    from lightning.pytorch.utilities.data import _update_dataloader
    from torch_geometric.data.lightning import LightningNodeData

    module = LightningNodeData(
        data,
        torch.arange(4, 20),
        input_val_nodes=torch.arange(4, 20),
        num_neighbors=[1],
        batch_size=2,
        pin_memory=False,
        eval_loader_kwargs={"num_neighbors": [-1]},
    )
    with (
        _replace_dunder_methods(torch.utils.data.DataLoader, "dataset") if hooked else nullcontext()
    ):
        loader = module.val_dataloader()
    (batch,) = share = _update_dataloader(loader, sampler=[1, 3])
    assert isinstance(share, StagedLoader) and next(iter(module.train_dataloader())).num_edges == 2
    assert_has_every_neighbour(batch, data, [5, 7])


def test_the_end_of_a_with_block_puts_everything_back():
    kinds = NodeLoader, NeighborSampler, DataLoader, torch_geometric.nn.MessagePassing
    before = [kind.__init__ for kind in kinds], dict(os.environ)
    with stoker.accelerate() as first:
        assert stoker.accelerate() is first and os.environ["STOKER_RUN"]
        assert inspect.signature(NodeLoader.__init__) == inspect.signature(before[0][0])
    assert ([kind.__init__ for kind in kinds], os.environ) == before


class OwnSampler(NeighborSampler):
    pass


def as_sets(batch):
    """Each store's nodes with their subgraphs, and its edges' ids and ends."""
    nodes = {
        store._key: list(
            zip(store.n_id.tolist(), store.get("batch", store.n_id).tolist(), strict=True)
        )
        for store in batch.node_stores
    }
    edges = [
        sorted(
            (nodes[store._key and store._key[0]][a], nodes[store._key and store._key[2]][b], e)
            for a, b, e in zip(*store.edge_index.tolist(), store.e_id.tolist(), strict=True)
        )
        for store in batch.edge_stores
    ]
    return [sorted(each) for each in nodes.values()], edges


@pytest.mark.filterwarnings("ignore:Using 'OwnSampler' without")
@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"disjoint": True},
        {"weight_attr": "edge_weight"},
        {"time_attr": "time"},
        {"time_attr": "edge_time"},
        {"subgraph_type": "induced"},
    ],
    ids=str,
)
def test_a_subclass_of_the_sampler_samples_without_pyg_lib(typed, options, data, accelerated):
    """The oracle is Stoker's loader, which has its own tests against PyG's."""
    data.time, data.edge_time = torch.randperm(60), torch.randperm(400) % 60
    data.edge_weight = torch.randint(2, (400,)).float()
    pairs, edge_type = torch.tensor([[3, 4, 5], [9, 8, 7]]), ("b", "to", "a")
    if typed:
        nodes = {"time": data.time, "num_nodes": 60}
        edges = {key: data[key] for key in ("edge_index", "edge_time", "edge_weight")}
        data = HeteroData({"a": nodes, "b": nodes, edge_type: edges, edge_type[::-1]: edges})
    inputs = {"edge_label_index": (edge_type, pairs) if typed else pairs, "batch_size": 3}
    if "time_attr" in options:
        inputs["edge_label_time"] = torch.tensor([20, 40, 30])
    (batch,) = LinkLoader(data, OwnSampler(data, [-1, -1], **options), **inputs)
    (expected,) = stoker.LinkNeighborLoader(data, [-1, -1], **options, **inputs)
    assert as_sets(batch) == as_sets(expected) and batch.num_edges > 10


@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
def test_a_script_that_uses_the_samplers_arrays_gets_pygs(data, accelerated, capsys):
    data.edge_weight = torch.ones(data.num_edges)
    loader = NeighborLoader(data, [1], batch_size=2, weight_attr="edge_weight")
    sampler = loader.node_sampler
    sampler.num_neighbors = [-1]
    assert torch.equal(sampler.row, data.edge_index[0, sampler.perm])
    assert "NeighborSampler stays PyG's: the script uses its row" in capsys.readouterr().err
    assert_has_every_neighbour(batch := next(iter(loader)), data, [0, 1])
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    sampler.edge_weight[1:] = 0
    assert next(iter(loader)).e_id.tolist() == [sampler.perm[0]]


def test_edges_are_not_renumbered_under_a_sample(data, accelerated):
    sampler = NeighborSampler(data, [2])
    sampler.sample_from_nodes(NodeSamplerInput(None, torch.arange(2)))
    with pytest.raises(NotImplementedError, match=r"read sampler\.perm right after"):
        _ = sampler.perm
    assert sampler.num_nodes == data.num_nodes


@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
def test_pygs_sampler_of_both_directions(data, accelerated):
    kind = getattr(torch_geometric.sampler, "BidirectionalNeighborSampler", None)
    if kind is None:
        pytest.skip("it is new in PyG 2.7")
    out = kind(data, [-1]).sample_from_nodes(NodeSamplerInput(None, torch.tensor([5])))
    touching = data.edge_index[:, (data.edge_index == 5).any(0)]
    found = out.node[torch.stack([out.row, out.col])]
    assert torch.equal(found.unique(dim=1), touching.unique(dim=1))
