"""Layers that were subclassed, hooked, masked or given other parts give PyG's results."""

import copy

import pytest
import torch
import torch_geometric
from torch.nn.utils import prune
from torch_geometric.data import Data
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

import stoker
from oracles.layers import assert_close, assert_same_results, awkward_edges, twins

LAYERS = ["SAGEConv", "GCNConv", "GATConv"]
MODELS = ["GraphSAGE", "GCN", "GAT"]
X = torch.randn(30, 6, generator=torch.Generator().manual_seed(0))
EDGES = awkward_edges(30, 30, 50)
SEEDS = torch.tensor([5, 29, 17, 0])


def batch():
    return stoker.NeighborLoader(Data(X, EDGES), [-1, -1], seed=0)(SEEDS)


def assert_batch_matches(ours, theirs):
    sample = batch()
    assert_same_results(
        ours, theirs, call=lambda m: m(sample), their_call=lambda m: m(X, EDGES)[SEEDS]
    )


def overriding(base, step):
    """PyG generates code once per class name, and from the class's source."""

    class Message(base):
        def message(self, x_j, x_i):
            return (x_j - x_i).tanh()

    class Aggregate(base):
        def aggregate(self, inputs, index, dim_size):
            return torch_geometric.utils.scatter(inputs, index, 0, dim_size, "sum").tanh()

    class Update(base):
        def update(self, inputs):
            return inputs.tanh()

    class Propagate(base):
        def propagate(self, *arguments, **options):
            return super().propagate(*arguments, **options).tanh()

    class Forward(base):
        def forward(self, *arguments, **options):
            return super().forward(*arguments, **options).tanh()

    class EdgeUpdate(base):
        def edge_update(self, alpha_j):
            return alpha_j.sigmoid()

    class EdgeUpdater(base):
        def edge_updater(self, *arguments, **options):
            return super().edge_updater(*arguments, **options).square()

    kinds = Message, Aggregate, Update, Propagate, Forward, EdgeUpdate, EdgeUpdater
    kind = next(kind for kind in kinds if kind.__name__ == step)
    kind.__name__ = f"{step}_{base.__module__.replace('.', '_')}"
    return kind


@pytest.mark.parametrize(
    ("name", "step"),
    [
        *(
            (n, s)
            for n in MODELS
            for s in ("Message", "Aggregate", "Update", "Propagate", "Forward")
        ),
        *(("GAT", step) for step in ("EdgeUpdate", "EdgeUpdater")),
    ],
)
def test_a_subclasss_steps_are_called(name, step):
    ours, theirs = twins(name, 6, 8, 2)
    for model in (ours, theirs):
        plain = model.convs[1]
        model.convs[1] = overriding(type(plain), step)(8, 8)
        model.convs[1].load_state_dict(plain.state_dict())
    assert not torch.allclose(theirs(X, EDGES), twins(name, 6, 8, 2)[1](X, EDGES))
    assert_same_results(ours, theirs, X, EDGES)
    assert_batch_matches(ours, theirs)


def squash(module, inputs, output):
    return output.tanh()


def double_input(module, inputs):
    return 2 * inputs[0], *inputs[1:]


def double_gradient(module, gradients):
    return (2 * gradients[0],)


def double_x_j(module, inputs):
    return inputs[0] | {"x_j": 2 * inputs[0]["x_j"]}


def first_linear(conv):
    return conv.lin_l if hasattr(conv, "lin_l") else conv.lin


def wrap_linear(conv):
    name = "lin_l" if hasattr(conv, "lin_l") else "lin"
    setattr(conv, name, torch.nn.Sequential(getattr(conv, name), torch.nn.Tanh()))


CHANGES = {
    "message hook": lambda conv: conv.register_message_forward_hook(squash),
    "message pre-hook": lambda conv: conv.register_message_forward_pre_hook(double_x_j),
    "aggregate hook": lambda conv: conv.register_aggregate_forward_hook(squash),
    "propagate hook": lambda conv: conv.register_propagate_forward_hook(squash),
    "forward hook": lambda conv: conv.register_forward_hook(squash),
    "forward pre-hook": lambda conv: conv.register_forward_pre_hook(double_input),
    "backward hook": lambda conv: conv.register_full_backward_pre_hook(double_gradient),
    "hook on a linear": lambda conv: first_linear(conv).register_forward_hook(squash),
    "hook on the aggregation": lambda conv: conv.aggr_module.register_forward_hook(squash),
    "pruning": lambda conv: prune.l1_unstructured(first_linear(conv), "weight", 0.5),
    "another linear": wrap_linear,
    "another aggregation": lambda conv: setattr(
        conv, "aggr_module", torch_geometric.nn.MaxAggregation()
    ),
    "a patched instance": lambda conv: setattr(conv, "update", lambda inputs: inputs.tanh()),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("change", CHANGES)
def test_hooks_and_replaced_parts_take_effect(name, change):
    for on_batch in (False, True):
        ours, theirs = twins(name, 6, 8, 2)
        for model in (ours, theirs):
            CHANGES[change](model.convs[1])
        if on_batch:
            assert_batch_matches(ours, theirs)
        else:
            assert_same_results(ours, theirs, X, EDGES)


def test_a_hook_on_gats_attention_takes_effect():
    ours, theirs = twins("GAT", 6, 8, 2)
    for model in (ours, theirs):
        model.convs[0].register_edge_update_forward_hook(squash)
    assert_batch_matches(ours, theirs)


@pytest.mark.parametrize("part", ["act", "dropout", "norms.0", "jk", "lin"])
def test_hooks_between_the_layers_see_every_row(part):
    ours, theirs = twins("GraphSAGE", 6, 8, 2, jk="cat")
    for model in (ours, theirs):
        model.get_submodule(part).register_forward_hook(lambda _, __, out: out - out.mean(0))
    sample = batch()
    assert_close(ours(sample), theirs(sample.x, sample.edge_index)[: len(SEEDS)])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("mixed", [False, True])
def test_edge_masks_apply_though_pygs_layer_was_built_first(name, mixed):
    ours, theirs = twins(name, 6, 8, 2)
    if mixed:
        ours.convs[0] = copy.deepcopy(theirs.convs[0])
    sample, mask = batch(), torch.rand(EDGES.size(1), generator=torch.Generator().manual_seed(0))

    def masked(model, mask):
        set_masks(model, mask, EDGES, apply_sigmoid=False)
        return model(X, EDGES)

    def masked_batch(model, mask):
        set_masks(model, mask[sample.e_id], sample.edge_index, apply_sigmoid=False)
        return model(sample)

    assert_same_results(ours, theirs, mask, call=masked)
    assert_same_results(
        ours, theirs, mask, call=masked_batch, their_call=lambda *both: masked(*both)[SEEDS]
    )


def test_masks_apply_to_a_subclass_of_a_layer_that_was_built():
    class Mine(stoker.nn.SAGEConv):
        pass

    twins("SAGEConv", 6, 4)
    conv = Mine(6, 4)
    set_masks(conv, torch.zeros(EDGES.size(1)), EDGES, apply_sigmoid=False)
    assert_close(conv(X, EDGES), conv.lin_r(X) + conv.lin_l.bias)


@pytest.mark.parametrize("name", LAYERS)
def test_the_kernels_serve_a_plain_subclass_and_return_once_hooks_and_masks_are_gone(name):
    class Mine(getattr(stoker.nn, name)):
        pass

    conv = Mine(-1, 4)
    assert conv.covers(X, EDGES)
    with conv.register_message_forward_hook(squash):
        assert not conv.covers(X, EDGES)
    set_masks(conv, torch.zeros(EDGES.size(1)), EDGES)
    clear_masks(conv)
    assert conv.covers(X, EDGES) and copy.deepcopy(conv).covers(X, EDGES)


def test_a_cached_gcn_shares_pygs_cache():
    layers, other = twins("GCNConv", 6, 4, cached=True), awkward_edges(30, 30, 20, seed=1)
    for conv in layers:
        conv(X, other)
        conv._cached_edge_index = None
        conv(X, EDGES)
        conv.register_message_forward_hook(squash)
    assert_same_results(*layers, X, other)


@pytest.mark.parametrize(
    ("name", "layer", "options"),
    [
        ("GraphSAGE", "GATConv", {}),
        ("GAT", "GATConv", {"add_self_loops": False}),
        ("GCN", "GCNConv", {"normalize": False}),
    ],
)
def test_layers_that_differ_do_not_share_their_edges(name, layer, options):
    ours, theirs = twins(name, 6, 8, 2)
    ours.convs[1], theirs.convs[1] = twins(layer, 8, 8, **options)
    assert_batch_matches(ours, theirs)


def test_a_models_own_forward_runs_once_on_a_batch():
    class Doubled(stoker.nn.GraphSAGE):
        def forward(self, *arguments, **options):
            return 2 * super().forward(*arguments, **options)

    model = Doubled(6, 8, 2, aggr="max")
    assert_close(model(batch()), model(X, EDGES)[SEEDS])
