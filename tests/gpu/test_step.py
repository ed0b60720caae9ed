"""A model's gradients on a batch from the GPU's sampler, by atomics and repeatably."""

import unittest
from itertools import product

import torch
from torch_geometric.data import Data

import stoker
from oracles.layers import assert_close, assert_same_results, awkward_edges, results, twins
from oracles.simulator import needs_gpu, needs_simulator, recording
from stoker.nn.ops.scorers import scorers

MODELS = {"GraphSAGE": {}, "GCN": {}, "GAT": {"heads": 2}}
SEEDS = torch.tensor([5, 299, 17, 0, 5, 42])


def graph():
    torch.manual_seed(0)
    return Data(torch.randn(300, 20), awkward_edges(300, 300, 900))


def batch_of(data, **options):
    return stoker.NeighborLoader(data, [-1, -1, -1], seed=0, **options)(SEEDS)


def forward_on(batch):
    return lambda model: model(batch)


@needs_gpu
class Step(unittest.TestCase):
    def setUp(self):
        self.addCleanup(torch.use_deterministic_algorithms, False)

    def test_gradients_are_pygs_on_the_whole_graph(self):
        data = graph()
        batches = {
            "gathered": batch_of(data, device="cuda"),
            "in place": batch_of(data, device="cuda", gather=False),
            "moved": batch_of(data).to("cuda"),
            "of a graph on the GPU": batch_of(data.clone().cuda()),
        }
        for name, kind, deterministic in product(MODELS, batches, (False, True)):
            with self.subTest(name=name, kind=kind, deterministic=deterministic):
                torch.use_deterministic_algorithms(deterministic, warn_only=True)  # For cuBLAS.
                ours, theirs = twins(name, 20, 32, 3, 5, **MODELS[name])
                assert_same_results(
                    *(ours.cuda(), theirs),
                    call=forward_on(batches[kind]),
                    their_call=lambda model: model(data.x, data.edge_index)[SEEDS],
                )

    def test_a_last_hop_that_was_aggregated_before_gives_the_same(self):
        data = graph()
        for (name, aggr), gather in product((("GraphSAGE", "mean"), ("GCN", "gcn")), (False, True)):
            with self.subTest(name=name, gather=gather):
                batch = batch_of(
                    data, device="cuda", gather=gather, last_hop=stoker.LastHop(data, aggr)
                )
                ours, theirs = twins(name, 20, 32, 3, 5)
                assert_same_results(
                    *(ours.cuda(), theirs),
                    call=forward_on(batch),
                    their_call=lambda model: model(data.x, data.edge_index)[SEEDS],
                )

    def test_a_last_hop_follows_a_graph_that_is_on_the_gpu(self):
        data, model = graph().cuda(), stoker.nn.GraphSAGE(20, 32, 3, 5).cuda()
        short = batch_of(data, last_hop=stoker.LastHop(data))
        assert_same_results(
            model, model, call=forward_on(short), their_call=forward_on(batch_of(data))
        )

    def test_deterministic_algorithms_repeat_every_bit(self):
        torch.use_deterministic_algorithms(True, warn_only=True)
        call = forward_on(batch_of(graph(), device="cuda"))
        for name, options in MODELS.items():
            model = twins(name, 20, 32, 3, 5, **options)[0].cuda()
            first, second = (results(model, call, []) for _ in range(2))
            torch.testing.assert_close(first, second, rtol=0, atol=0)

    def test_scorers_are_attention_vectors_times_the_weight(self):
        for dtype, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 0.02)):
            shapes = (3, 5, 37), (1, 3, 5), (1, 3, 5)
            weight, *att = leaves = [torch.randn(s, device="cuda").requires_grad_() for s in shapes]
            expected = torch.einsum("ehc,hcw->ehw", torch.cat(att), weight).flatten(0, 1)
            grad = torch.randn_like(expected)
            ours, theirs = (
                (out, *torch.autograd.grad(out.float(), leaves, grad))
                for out in (scorers(*leaves, dtype), expected)
            )
            for pair in zip(ours, theirs, strict=True):
                assert_close(*pair, tolerance)

    @needs_simulator
    def test_a_batch_from_either_sampler_is_never_sorted(self):
        moved = (batch_of(graph(), pin_memory=pinned).to("cuda") for pinned in (False, True))
        batches = batch_of(graph(), device="cuda"), *moved
        for name, batch in product(MODELS, batches):
            model = twins(name, 20, 32, 3, 5, **MODELS[name])[0].cuda()
            with recording() as record:
                model(batch).sum().backward()
            self.assertIn("scatter", str(record))
            self.assertNotIn("sort", str(record))
