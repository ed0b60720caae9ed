"""PyG's layer, outside `accelerate`, is the oracle."""

import copy
import pickle
from contextlib import nullcontext

import pytest
import torch
from torch_geometric import nn as pyg

import stoker
from stoker.accelerating import layers

MAKERS = {
    "SAGEConv": lambda: pyg.SAGEConv(8, 8),
    "GCNConv": lambda: pyg.GCNConv(8, 8),
    "GATConv": lambda: pyg.GATConv(8, 4, heads=2),
    "GATv2Conv": lambda: pyg.GATv2Conv(8, 4, heads=2),
    "GINConv": lambda: pyg.GINConv(pyg.MLP([8, 8, 8], norm="batch_norm"), train_eps=True),
    "RGCNConv": lambda: pyg.RGCNConv(8, 8, num_relations=3),
}


def call(layer, x, edge_index):
    if isinstance(layer, pyg.RGCNConv):
        return layer(x, edge_type=edge_index.sum(0) % 3, edge_index=edge_index)
    return layer(x, edge_index)


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(layers, "LEAST_WORK", dict.fromkeys(layers.LEAST_WORK, 100))


def both_ways(layer, compute, account):
    """`compute(layer)` gives a loss, which must equal PyG's, as must the gradients."""
    found = []
    for context in (nullcontext, stoker.accelerate):
        own = copy.deepcopy(layer)
        with context() as acceleration:
            torch.manual_seed(1)
            (loss := compute(own)).backward()
        found.append([loss, [each.grad for each in own.parameters()], list(own.buffers())])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    assert repr(acceleration).startswith(account)


def test_every_layer_that_is_taken_over_is_tested():
    assert set(MAKERS) == {kind.__name__ for kind in layers.LEAST_WORK}


@pytest.mark.parametrize("name", MAKERS)
def test_results_and_gradients_are_pygs(name, data):
    def compute(layer):
        hidden = call(layer, data.x, data.edge_index).relu_()
        return call(layer, hidden, data.edge_index).square().mean()

    both_ways(MAKERS[name](), compute, f"took over {name} (2 calls)")


@pytest.mark.parametrize("name", MAKERS)
def test_second_derivatives_are_pygs(name, data):
    def compute(layer):
        x = data.x.clone().requires_grad_()
        energy = (
            call(layer, call(layer, x, data.edge_index).tanh(), data.edge_index).square().mean()
        )
        (force,) = torch.autograd.grad(energy, x, create_graph=True)
        return energy + 100 * force.square().sum()

    both_ways(MAKERS[name](), compute, f"took over {name} (2 calls); left to PyG: {name}")


def test_second_derivatives_reach_targets_that_are_a_slice_of_the_sources(data):
    edges = data.edge_index[:, data.edge_index[1] < 20]

    def compute(layer):
        x = data.x.clone().requires_grad_()
        energy = layer((x, x[:20]), edges, (60, 20)).tanh().sum()
        return torch.autograd.grad(energy, x, create_graph=True)[0].square().sum()

    both_ways(pyg.SAGEConv(8, 4), compute, "took over SAGEConv (1 call)")


@pytest.mark.parametrize("closure", [False, True])
def test_second_derivatives_reach_weights_that_are_no_parameters_of_the_layer(closure, data):
    def compute(owner):
        if closure:
            layer = pyg.GINConv(owner.forward)
        else:
            layer = pyg.SAGEConv(8, 8)
            del layer.lin_l.weight
            layer.lin_l.weight = 2 * owner.weight
        energy = layer(data.x.clone().requires_grad_(), data.edge_index).tanh().mean()
        (slope,) = torch.autograd.grad(energy, owner.weight, create_graph=True)
        return energy + slope.square().sum()

    both_ways(torch.nn.Linear(8, 8), compute, "took over nothing")


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.GATv2Conv])
def test_a_seed_gives_a_lazy_layer_pygs_weights(kind, data):
    outs = []
    for context in (nullcontext, stoker.accelerate):
        with context() as acceleration:
            torch.manual_seed(0)
            layer = kind(-1, 4, residual=True)
            outs.append([layer(data.x, data.edge_index) for _ in range(2)])
    torch.testing.assert_close(*outs)
    assert repr(acceleration).startswith(f"took over {kind.__name__} (1 call)")


def test_a_hook_on_all_modules_reaches_a_layers_parts(data):
    def hook(module, inputs, out):
        return 2 * out if type(module) is pyg.Linear else out

    def compute(layer):
        return layer(data.x, data.edge_index).sum()

    with torch.nn.modules.module.register_module_forward_hook(hook):
        both_ways(pyg.SAGEConv(8, 4), compute, "took over nothing")


def test_second_derivatives_through_other_draws_of_dropout_are_refused(data, accelerated):
    layer = pyg.GATConv(8, 4, dropout=0.5)
    with pytest.raises(NotImplementedError, match="--no-layers"):
        torch.autograd.grad(layer(data.x, data.edge_index).sum(), layer.att_src, create_graph=True)


def test_lazy_layers_under_to_hetero(data):
    x = {"a": data.x, "b": data.x[:, :5]}
    edges = {("a", "to", "b"): data.edge_index, ("b", "to", "a"): data.edge_index.flip(0)}

    def compute(model):
        return sum(rows.square().mean() for rows in model(x, edges).values())

    losses = []
    for context in (nullcontext, stoker.accelerate):
        with context() as acceleration:
            torch.manual_seed(0)
            losses.append(compute(pyg.to_hetero(pyg.GraphSAGE(-1, 8, 2), (list(x), list(edges)))))
    torch.testing.assert_close(*losses)
    assert repr(acceleration) == "took over SAGEConv (4 calls)"


@pytest.mark.parametrize("make", [*MAKERS.values(), lambda: pyg.GCNConv(8, 8, cached=True)])
def test_a_layer_stays_pygs_in_pickles_and_checkpoints(make, data):
    plain = make()
    with stoker.accelerate() as acceleration:
        layer = make()
        out = call(layer, data.x, data.edge_index)
        saved = pickle.dumps((layer, layer.state_dict()))
    assert "(1 call)" in repr(acceleration) and type(layer) is type(plain)
    assert b"stoker" not in saved
    whole, state = pickle.loads(saved)
    plain.load_state_dict(state)
    for loaded in (whole, plain):
        torch.testing.assert_close(call(loaded, data.x, data.edge_index), out)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "convert",
    [
        lambda model, inputs: torch.jit.script(model),
        lambda model, inputs: torch.jit.trace(model, inputs, check_trace=False),
        lambda model, inputs: torch.compile(model, backend="eager", fullgraph=True),
    ],
    ids=["script", "trace", "compile"],
)
def test_compilers_get_pygs_code(convert, data):
    layer, inputs = pyg.SAGEConv(8, 4), (data.x, data.edge_index)
    expected = layer(*inputs)
    with stoker.accelerate() as acceleration:
        converted = convert(layer, inputs)
        torch.testing.assert_close(converted(*inputs), expected)
    assert repr(acceleration).startswith("took over nothing")
    assert "stoker" not in str(getattr(converted, "graph", ""))


class Doubling(pyg.SAGEConv):
    def message(self, x_j):
        return 2 * x_j


def hooked():
    layer = pyg.SAGEConv(8, 4)
    layer.register_forward_hook(lambda module, inputs, out: out * (type(module) is pyg.SAGEConv))
    return layer


@pytest.mark.parametrize(
    ("make", "edges", "why"),
    [
        (lambda: Doubling(8, 4), 400, "no faster layer of this class"),
        (lambda: pyg.TransformerConv(8, 4), 400, "no faster layer of this class"),
        (lambda: pyg.SAGEConv(8, 4, aggr="max"), 400, "no kernel for its aggregation"),
        (lambda: pyg.SAGEConv(8, 4), 5, "so few edges"),
        (hooked, 400, "a hook"),
    ],
)
def test_what_stays_pygs_is_said_once(make, edges, why, data, capsys):
    inputs = data.x, data.edge_index[:, :edges]
    with stoker.accelerate():
        layer = make()
        outs = [layer(*inputs) for _ in range(2)]
    assert torch.equal(outs[1], layer(*inputs)) and outs[1].any()
    reason, account = capsys.readouterr().err.splitlines()
    assert f"{type(layer).__name__} stays PyG's: " in reason and why in reason
    assert account.startswith(f"stoker: took over nothing; left to PyG: {type(layer).__name__}")


def test_a_method_that_the_script_puts_on_pygs_class_is_obeyed(data, monkeypatch):
    monkeypatch.setattr(pyg.SAGEConv, "message", Doubling.message)
    both_ways(
        pyg.SAGEConv(8, 4), lambda own: own(data.x, data.edge_index).sum(), "took over nothing"
    )


def test_the_scripts_mistake_gets_pygs_error(data, accelerated):
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        pyg.SAGEConv(9, 4)(data.x, data.edge_index)


def test_stokers_own_layers_need_no_account(data, accelerated):
    stoker.nn.SAGEConv(8, 4)(data.x, data.edge_index)
    assert repr(accelerated) == "took over nothing"


def test_layers_can_be_left_alone(data):
    with stoker.accelerate(layers=False) as acceleration:
        pyg.SAGEConv(8, 4)(data.x, data.edge_index)
    assert repr(acceleration) == "took over nothing"
