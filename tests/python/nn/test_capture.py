"""What `stoker.capture` does that needs no GPU: padding, and watching Python's values."""

import re
import types

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data

import stoker
from oracles.typed import TypedSage, seeds_rows, typed_graph
from stoker.nn.capture.call import Refusal
from stoker.nn.capture.padding import PaddedBatch
from stoker.nn.capture.surroundings import Surroundings
from stoker.nn.capture.typed_padding import PaddedTypedBatch
from stoker.sampling.layout import Layout, layout_of

NODES = 3000
MODELS = {"GraphSAGE": {}, "GCN": {}, "GAT": {"heads": 2}}


@pytest.fixture(scope="module")
def data():
    random = torch.Generator().manual_seed(0)
    edges = torch.randint(NODES, (2, 5 * NODES), generator=random)
    edges[0, :NODES] = edges[1, :NODES]
    return Data(
        x=torch.randn(NODES, 12, generator=random),
        y=torch.randint(4, (NODES,), generator=random),
        edge_index=edges,
        edge_weight=torch.rand(5 * NODES, generator=random),
        names=[str(node) for node in range(NODES)],
    )


def gradients(model, batch):
    torch.manual_seed(1)
    loss = F.cross_entropy(model(batch), batch.y[: batch.batch_size])
    return loss, torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("gather", [True, False])
@pytest.mark.parametrize("layers", [2, 3, 4])
@pytest.mark.parametrize("name", MODELS)
def test_padded_gradients_are_the_unpadded_ones(data, name, layers, gather):
    torch.manual_seed(0)
    model = getattr(stoker.nn, name)(12, 16, layers, 4, dropout=0.3, **MODELS[name])
    loader = stoker.NeighborLoader(
        data, [4, 3, 2], torch.arange(48), batch_size=16, gather=gather, device="cpu"
    )
    batches = list(loader)
    layouts = [layout_of(batch) for batch in batches]
    sizes = [tuple(map(max, *(layout[field] for layout in layouts))) for field in (0, 1)]
    padded = PaddedBatch(batches[0], Layout(*sizes))
    padded.fill(batches[0], layouts[0], loud=True)
    for batch, layout in zip(batches, layouts, strict=True):
        assert padded.holds(layout)
        padded.load(batch, layout)
        assert padded.view().num_nodes > batch.num_nodes
        torch.testing.assert_close(gradients(model, padded.view()), gradients(model, batch))


@pytest.mark.parametrize(("name", "options"), [("GAT", {"v2": True, "heads": 2}), ("GIN", {})])
def test_padding_reaches_no_gradient_of_gatv2_or_gin(kernels, data, name, options):
    model = getattr(stoker.nn, name)(12, 16, 2, 4, **options)
    batch = stoker.NeighborLoader(data, [4, 3], device="cpu")(torch.arange(16))
    padded = PaddedBatch(batch, layout_of(batch))
    padded.fill(batch, layout_of(batch), loud=True)
    torch.testing.assert_close(gradients(model, padded.view()), gradients(model, batch))


@pytest.mark.parametrize("call", [TypedSage.on_batch, seeds_rows])
@pytest.mark.parametrize("options", [{"aggr": "sum"}, {"layers": 3}, {"normalize": True}])
def test_padded_typed_gradients_are_the_unpadded_ones(call, options):
    def outcome(batch):
        loss = F.cross_entropy(call(model, batch), batch["user"].y[: batch["user"].batch_size])
        return loss, torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)

    model = TypedSage(**options)
    batches = [*stoker.NeighborLoader(typed_graph(), [3, 2], "user", batch_size=10, disjoint=True)]
    layouts = [*map(PaddedTypedBatch.sizes_of, batches)]
    assert len(set(map(PaddedTypedBatch.form_of, batches, layouts))) == 1
    sizes = [tuple(map(max, *(layout[field] for layout in layouts))) for field in (0, 1)]
    padded = PaddedTypedBatch(batches[0], Layout(*sizes))
    padded.fill(batches[0], layouts[0], loud=True)
    for batch, layout in zip(batches, layouts, strict=True):
        assert padded.holds(layout)
        padded.load(batch, layout)
        assert padded.view().num_edges > batch.num_edges and padded.view().validate()
        torch.testing.assert_close(outcome(padded.view()), outcome(batch))


def test_a_typed_batch_that_outgrows_its_room_or_has_no_hops_is_not_held():
    def batch_of(fanouts, **options):
        return stoker.NeighborLoader(typed_graph(), fanouts, "user", **options)([0, 1, 2])

    small, sizes_of = batch_of([2, 0]), PaddedTypedBatch.sizes_of
    padded = PaddedTypedBatch(small, sizes_of(small))
    assert padded.holds(sizes_of(small)) and not padded.holds(sizes_of(batch_of([2, -1])))
    with pytest.raises(Refusal, match="not in hops"):
        sizes_of(batch_of([2, 2], subgraph_type="induced"))


def test_a_padded_batch_hides_what_a_replay_could_not_follow(data):
    batch = next(iter(stoker.NeighborLoader(data, [2], batch_size=8, device="cpu")))
    padded = PaddedBatch(batch, layout_of(batch)).view()
    for key in ("names", "num_sampled_nodes"):
        with pytest.raises(Refusal, match=f"batch.{key}"):
            padded[key][0]


def test_on_a_cpu_the_step_is_only_called(data, recwarn):
    class Loop:
        seen = 0

        @stoker.capture
        def step(self, batch, *, by):
            """Counts."""
            self.seen += by
            return batch

    loop = Loop()
    for batch in stoker.NeighborLoader(data, [2], torch.arange(40), batch_size=8, device="cpu"):
        assert loop.step(batch, by=2) is batch
    assert (loop.seen, loop.step.replays, Loop.step.__doc__) == (10, 0, "Counts.")
    assert not recwarn


def test_only_a_function_can_be_captured():
    with pytest.raises(stoker.InputError, match="must be a function of a batch"):
        stoker.capture(torch.zeros(()))


SCALE = 1.0


class World:
    def __init__(self):
        self.model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.1))
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.settings = types.SimpleNamespace(weights={"aux": [0.5]}, unread=0)

    @property
    def weight(self):
        return self.settings.weights["aux"][0] * SCALE

    @torch.enable_grad()
    def step(self, batch):
        (self.model(batch.x).sum() * self.weight).backward()
        self.optimizer.step()


@pytest.mark.parametrize(
    ("change", "path"),
    [
        (lambda w, _: w.model.eval(), "self.model.training"),
        (lambda w, _: setattr(w.model[1], "p", 0.2), "self.model.1.p"),
        (lambda w, _: w.model.double(), "weight|bias|params"),
        (lambda w, _: w.model[0].bias.requires_grad_(False), "requires_grad"),
        (lambda w, _: w.model[0].register_forward_hook(print), "self.model.0._forward_hooks"),
        (lambda w, _: w.settings.weights["aux"].insert(0, 1), r"self.settings.weights\['aux'\]"),
        (lambda w, _: w.optimizer.param_groups[0].update(eps=1), "the optimiser's eps"),
        (lambda w, _: w.optimizer.load_state_dict(w.optimizer.state_dict()), "self.optimizer"),
        (lambda _, patch: patch.setitem(globals(), "SCALE", 2.0), "SCALE"),
        (lambda w, _: w.model.eval().train(), "^$"),
        (lambda w, _: setattr(w.settings, "unread", 1), "^$"),
        (lambda w, _: w.optimizer.param_groups[0].update(lr=1), "^$"),
        (lambda _, patch: patch.setitem(globals(), "SCALE", float("1")), "^$"),
    ],
)
def test_the_values_that_a_step_reads_are_watched(change, path, monkeypatch):
    world = World()
    around = Surroundings(world.step, {})
    change(world, monkeypatch)
    assert re.search(path, around.change())
