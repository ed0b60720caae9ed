"""The layers and the trainer on a GPU, against PyG and the CPU."""

import unittest

import torch
from torch_geometric.data import Data

import stoker
from oracles.layers import assert_close, assert_same_results, awkward_edges, twins
from oracles.ranks import on_ranks
from stoker.nn.ops import native
from stoker.nn.ops.activation import activate
from stoker.training.settings import Settings
from stoker.training.task import NodeClassification
from stoker.training.trainer import Trainer

GPU = torch.device("cuda", 0)
MODELS = {"GraphSAGE": {}, "GCN": {}, "GAT": {"heads": 2}}
needs_gpu = unittest.skipUnless(torch.cuda.is_available(), "there is no GPU")


def graph(nodes, width):
    torch.manual_seed(0)
    return Data(x=torch.randn(nodes, width), edge_index=awkward_edges(nodes, nodes, 4 * nodes))


@needs_gpu
class LayerKernels(unittest.TestCase):
    def setUp(self):
        self.assertTrue(native.has_kernels(GPU))

    def test_layers_match_pyg(self):
        for name, options in [("SAGEConv", {}), ("GCNConv", {}), ("GATConv", {"heads": 3})]:
            for widths, edges in [((3, 33), 300), ((129, 7), 300), ((1, 2), 0)]:
                with self.subTest(name=name, widths=widths):
                    layers = (conv.to(GPU) for conv in twins(name, *widths, **options))
                    x, edge_index = graph(40, widths[0]).x, awkward_edges(40, 40, edges)
                    assert_same_results(*layers, x.to(GPU), edge_index.to(GPU))

    def test_dropout_is_the_cpus_in_every_type(self):
        for dtype in native.DTYPES:
            x, bias, seed = torch.randn(50, 37).to(dtype), torch.randn(37), torch.tensor([3])
            out = activate(x.to(GPU), bias.to(GPU), 0.5, seed.to(GPU))
            self.assertTrue(torch.equal(out.cpu(), activate(x, bias, 0.5, seed)))


@needs_gpu
class Models(unittest.TestCase):
    def test_a_batch_gives_the_whole_graphs_output(self):
        data, seeds = graph(3000, 20), torch.arange(64)
        for name, options in MODELS.items():
            for gather in (True, False):
                with self.subTest(name=name, gather=gather):
                    ours, theirs = twins(name, 20, 32, 2, 5, **options)
                    loader = stoker.NeighborLoader(
                        data, [-1, -1], seeds, batch_size=64, device=GPU, gather=gather
                    )
                    batch, expected = next(iter(loader)), theirs(data.x, data.edge_index)[seeds]
                    assert_close(ours.to(GPU)(batch), expected)
                    for dtype in (torch.float16, torch.bfloat16):
                        with torch.autocast("cuda", dtype):
                            assert_close(ours(batch), expected, tolerance=0.05)

    def test_kernels_follow_the_current_stream(self):
        data = graph(100_000, 64).to(GPU)
        ours, theirs = (conv.to(GPU) for conv in twins("GATConv", 64, 16, heads=4))
        expected = theirs(2 * data.x, data.edge_index)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)  # A kernel on another stream would now run too soon.
            actual = ours(2 * data.x, data.edge_index)
        torch.cuda.synchronize()
        assert_close(actual, expected)

    def test_a_training_step_never_waits_for_the_gpu(self):
        data = graph(3000, 20)
        data.y = data.x[:, :3].argmax(1)
        task = NodeClassification(stoker.Graph.from_pyg(data))
        for model in ("sage", "gat", "gcn"):
            for amp in (False, True):
                with self.subTest(model=model, amp=amp):
                    settings = Settings("", model=model, amp=amp, batch_size=256, epochs=3)
                    trainer = Trainer(task, settings, GPU)
                    first, *_, last = trainer.epochs()
                    self.assertLess(last.loss, first.loss)
                    # The loader's threads do wait, so they finish first.
                    batch, *_ = trainer.train.batches(0)
                    torch.cuda.set_sync_debug_mode("error")
                    try:
                        trainer.step(batch)
                    finally:
                        torch.cuda.set_sync_debug_mode("default")

    def test_two_ranks_on_one_gpu_reach_the_weights_of_one(self):
        expected = train_on_the_gpu(0, 1, None)
        for layout in ("replicated", "distributed"):
            for weights in on_ranks(2, train_on_the_gpu, layout):
                assert_close(torch.tensor(weights), torch.tensor(expected), tolerance=1e-3)


def train_on_the_gpu(rank, size, layout):
    data = graph(600, 20)
    data.y = data.x[:, :3].argmax(1)
    exact = {"fanout": (-1, -1), "dropout": 0, "hidden": 16, "epochs": 2}
    settings = Settings("", batch_size=128 // size, location="device", layout=layout, **exact)
    trainer = Trainer(NodeClassification(stoker.Graph.from_pyg(data)), settings, GPU)
    list(trainer.epochs())
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters()).tolist()
