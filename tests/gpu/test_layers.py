"""The layers and the trainer on a GPU, against PyG and the CPU."""

import tempfile
import unittest
from contextlib import chdir
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.nn import MLP

import stoker
from oracles.layers import assert_close, assert_same_results, awkward_edges, twins
from oracles.ranks import on_ranks
from oracles.simulator import needs_gpu
from oracles.typed import TypedSage, seeds_rows, typed_graph, typed_twins
from stoker.cli import main
from stoker.nn.ops import native
from stoker.nn.ops.activation import activate
from stoker.training.loop.trainer import Trainer
from stoker.training.run.checkpoint import Checkpoint
from stoker.training.scoring.layerwise import infer
from stoker.training.settings import Settings
from stoker.training.tasks.node import NodePrediction

GPU = torch.device("cuda", 0)
MODELS = {"GraphSAGE": {}, "GCN": {}, "GAT": {"heads": 2}, "GIN": {}}
LAYERS = {"SAGEConv": {}, "GCNConv": {}, "GATConv": {"heads": 3}, "GATv2Conv": {"heads": 3}}


def graph(nodes, width):
    torch.manual_seed(0)
    return Data(x=torch.randn(nodes, width), edge_index=awkward_edges(nodes, nodes, 4 * nodes))


def labelled_graph(nodes):
    data = graph(nodes, 20)
    data.y = data.x[:, :3].argmax(1)
    return stoker.Graph.from_pyg(data)


@needs_gpu
class LayerKernels(unittest.TestCase):
    def setUp(self):
        self.assertTrue(native.has_kernels(GPU))

    def test_layers_match_pyg(self):
        for name, options in LAYERS.items():
            for widths, edges in [((3, 33), 300), ((129, 7), 300), ((1, 2), 0)]:
                with self.subTest(name=name, widths=widths):
                    layers = (conv.to(GPU) for conv in twins(name, *widths, **options))
                    x, edge_index = graph(40, widths[0]).x, awkward_edges(40, 40, edges)
                    assert_same_results(*layers, x.to(GPU), edge_index.to(GPU))

    def test_gin_matches_pyg_on_a_bipartite_graph(self):
        layers = (conv.to(GPU) for conv in twins("GINConv", MLP([6, 9, 4], norm=None), 0.3, True))
        inputs = torch.randn(40, 6), torch.randn(25, 6), awkward_edges(40, 25, 300)
        assert_same_results(
            *(*layers, *(each.to(GPU) for each in inputs)),
            call=lambda conv, x, y, edges: conv((x, y), edges),
        )

    def test_rgcn_matches_pyg_with_few_relations_and_with_many(self):
        edge_index, x = awkward_edges(40, 40, 60).to(GPU), graph(40, 40).x.to(GPU)
        for relations, options, features in [
            (3, {}, x),
            (3, {"num_blocks": 2}, x),
            (70, {"num_bases": 2}, x),
            (3, {}, None),
        ]:
            with self.subTest(relations=relations, **options):
                layers = (conv.to(GPU) for conv in twins("RGCNConv", 40, 4, relations, **options))
                types = torch.arange(edge_index.size(1), device=GPU) % relations
                assert_same_results(*layers, features, edge_index, types)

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

    def test_a_typed_batch_gives_pygs_results(self):
        loader = stoker.NeighborLoader(typed_graph(), [3, 2], "user", batch_size=8, device=GPU)
        batch = next(iter(loader))
        assert_same_results(
            *(model.to(GPU) for model in typed_twins(aggr="sum")),
            call=lambda model: model.on_batch(batch),
            their_call=lambda model: seeds_rows(model, batch),
        )

    def test_gatv2_rgcn_and_typed_layers_never_wait_for_the_gpu(self):
        data, typed = graph(300, 6).to(GPU), typed_graph()
        batch = next(iter(stoker.NeighborLoader(data, [3, 2], batch_size=300, device=GPU)))
        of_users = next(
            iter(stoker.NeighborLoader(typed, [3, 2], "user", batch_size=30, device=GPU))
        )
        gat, rgcn = stoker.nn.GAT(6, 8, 2, v2=True).to(GPU), stoker.nn.RGCNConv(6, 4, 3).to(GPU)
        model = TypedSage().to(GPU)
        torch.cuda.set_sync_debug_mode("error")
        try:
            gat(batch).sum().backward()
            rgcn(data.x, data.edge_index, data.edge_index[0] % 3).sum().backward()
            model.on_batch(of_users).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        self.assertTrue(all(weight.grad.any() for weight in rgcn.parameters()))

    def test_kernels_follow_the_current_stream(self):
        data = graph(10_000, 64).to(GPU)
        ours, theirs = (conv.to(GPU) for conv in twins("GATConv", 64, 16, heads=4))
        expected = theirs(2 * data.x, data.edge_index)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)  # A kernel on another stream would now run too soon.
            actual = ours(2 * data.x, data.edge_index)
        torch.cuda.synchronize()
        assert_close(actual, expected)

    def test_a_training_step_never_waits_for_the_gpu(self):
        task = NodePrediction(labelled_graph(600), Settings(""))
        for model in ("sage", "gat", "gcn"):
            for amp in (False, True):
                with self.subTest(model=model, amp=amp):
                    small = {"batch_size": 128, "hidden": 16, "fanout": (4, 4), "epochs": 3}
                    settings = Settings("", model=model, amp=amp, **small)
                    trainer = Trainer(task, settings, GPU)
                    first, *_, last = trainer.epochs()
                    self.assertLess(last.metrics["loss"], first.metrics["loss"])
                    # The loader's threads do wait, so they finish first.
                    batch, *_ = trainer.train.batches(0)
                    trainer.model.train()
                    torch.cuda.set_sync_debug_mode("error")
                    try:
                        trainer.step(batch)
                    finally:
                        torch.cuda.set_sync_debug_mode("default")

    def test_two_ranks_on_one_gpu_reach_the_weights_of_one(self):
        expected = train_on_the_gpu(0, 1, None)
        for by_layout in on_ranks(2, train_in_layouts, ("replicated", "distributed")):
            for weights in by_layout:
                assert_close(torch.tensor(weights), torch.tensor(expected), tolerance=1e-3)

    @unittest.skipUnless(torch.cuda.device_count() > 1, "there is only one GPU")
    def test_two_gpus_with_distributed_features_reach_the_weights_of_one(self):
        expected = train_on_the_gpu(0, 1, None)
        for weights in on_ranks(2, train_on_the_gpu, "distributed", True, backend="nccl"):
            assert_close(torch.tensor(weights), torch.tensor(expected), tolerance=1e-3)

    def test_a_saved_run_resumes_and_predicts_as_the_cpu_does(self):
        stored, settings = labelled_graph(600), Settings("", batch_size=128, hidden=16, epochs=2)
        task = NodePrediction(stored, settings)
        with tempfile.TemporaryDirectory() as name:
            folder, whole = Path(name), Trainer(task, settings, GPU)
            next(whole.epochs())
            whole.checkpoint().save(folder / "checkpoint")
            list(whole.epochs())
            resumed = Trainer(task, settings, GPU)
            resumed.restore(Checkpoint.load(folder / "checkpoint", task.scorecard))
            self.assertEqual(len(list(resumed.epochs())), 1)
            assert_close(weights_of(resumed), weights_of(whole), tolerance=1e-3)
            logits = torch.cat(list(infer(resumed.model, stored, len(settings.fanout), folder)))
        data = stored.to_pyg()
        assert_close(logits, resumed.model.cpu()(data.x, data.edge_index), tolerance=1e-3)

    def test_a_graph_on_the_gpu_needs_no_device_argument(self):
        data = Data(x=torch.randn(300, 6), edge_index=awkward_edges(300, 300, 700)).to(GPU)
        model = stoker.nn.GAT(6, 8, 2, 5).to(GPU)
        for gather in (True, False):
            loader = stoker.NeighborLoader(data, [-1, -1], batch_size=7, gather=gather)
            assert_close(model(next(iter(loader))), model(data.x, data.edge_index)[:7])

    def test_the_commands_run(self):
        with tempfile.TemporaryDirectory() as folder:
            for command in (
                "train demo --device cuda --epochs 1 --hidden 16 --fanout 4,4 --out run",
                "predict run --device cuda --out classes.npy",
                "bench gather --device cuda --size 8MiB --width 32 --location device,host",
            ):
                with self.subTest(command), chdir(folder), self.assertRaises(SystemExit) as exited:
                    main(command.split())
                self.assertEqual(exited.exception.code, 0)


def weights_of(trainer):
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach().cpu()


def train_on_the_gpu(rank, size, layout, own_gpu=False):
    device = torch.device("cuda", rank) if own_gpu else GPU
    torch.cuda.set_device(device)
    exact = {"fanout": (-1, -1), "dropout": 0, "hidden": 16, "epochs": 2}
    settings = Settings("", batch_size=128 // size, location="device", layout=layout, **exact)
    trainer = Trainer(NodePrediction(labelled_graph(600), settings), settings, device)
    list(trainer.epochs())
    return weights_of(trainer).tolist()


def train_in_layouts(rank, size, layouts):
    return [train_on_the_gpu(rank, size, layout) for layout in layouts]
