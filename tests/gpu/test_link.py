"""Link batches, embeddings and link training on a GPU, against the CPU and torch."""

import tempfile
import unittest
from pathlib import Path
from unittest import mock

import torch
from torch.testing import assert_close
from torch_geometric.data import Data

import stoker
from oracles.batches import assert_same_batches, random_data, random_hetero_data
from oracles.optimizers import CASES, first_rows, ours, theirs, train
from oracles.ranks import on_ranks
from oracles.simulator import needs_gpu
from stoker.placement.budget import survey
from stoker.training.loop.handover import keep
from stoker.training.loop.trainer import Trainer
from stoker.training.run.checkpoint import Checkpoint
from stoker.training.scoring import layerwise
from stoker.training.tasks import task_of
from stoker.training.tasks.link import LinkPrediction
from stoker.training.train import new_settings

GPU = torch.device("cuda", 0)


@needs_gpu
class LinkKernels(unittest.TestCase):
    def test_link_batches_are_the_cpus(self):
        graphs = [(random_data(0), None), (random_hetero_data(0), ("user", "buys", "item"))]
        kinds = [{}, {"disjoint": True}, {"subgraph_type": "bidirectional"}]
        for data, inputs in graphs:
            for kind in kinds:
                with self.subTest(inputs=inputs, **kind):
                    options = kind | {"neg_sampling": "triplet", "exclude_label_edges": True}
                    options |= {"batch_size": 128, "seed": 0}
                    on_cpu = stoker.LinkNeighborLoader(data, [3, 2], inputs, **options)
                    on_gpu = stoker.LinkNeighborLoader(data, [3, 2], inputs, device=GPU, **options)
                    self.assertEqual(on_gpu.backend, "cuda")
                    assert_same_batches(on_cpu, on_gpu)

    def test_optimizers_match_torchs(self):
        for name in CASES:
            for width, location in [(1, "device"), (33, "device"), (129, "device"), (31, "host")]:
                with self.subTest(name=name, width=width, location=location):
                    rows = first_rows(40, width)
                    trained = train(*ours(name, rows, location), range(5), device=GPU)
                    assert_close(trained, train(*theirs(name, rows), range(5)))


@needs_gpu
class LinkTraining(unittest.TestCase):
    def test_a_step_on_a_device_table_never_waits_for_the_gpu(self):
        embedding, optimizer = ours("Adam", torch.zeros(1000, 8), "device")
        ids = torch.arange(500, device=GPU) % 300
        torch.cuda.set_sync_debug_mode("error")
        try:
            embedding(ids).sum().backward()
            optimizer.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        self.assertEqual(int(embedding.state_dict()["weight"].any(1).sum()), 300)

    def test_the_trainer_finds_communities_and_scores_them_as_the_cpu_does(self):
        # Nine in ten random pairs join two of the ten communities, so the best AUC is about 0.95.
        ends = torch.randint(50, (2, 6000), generator=torch.Generator().manual_seed(0))
        data = Data(edge_index=10 * ends + torch.arange(6000) % 10, num_nodes=500)
        for amp in (False, True):
            settings = new_settings({"graph": "", "task": "link", "epochs": 5, "amp": amp})
            task = LinkPrediction(stoker.Graph.from_pyg(data), settings)
            trainer = Trainer(task, settings, GPU)
            list(trainer.epochs())
            result = trainer.test()
            self.assertGreater(result["test_auc"], 0.9)
            on_cpu = Trainer(task, settings, torch.device("cpu"))
            on_cpu.restore(trainer.checkpoint())
            assert_close(result, on_cpu.test(), rtol=0, atol=0.01)

    def test_vectors_that_outgrow_the_gpu_stay_on_the_host_and_score_the_same(self):
        given = {"graph": "", "task": "link", "edge_type": "buys", "hidden": 8, "epochs": 1}
        settings = new_settings(given)
        task = LinkPrediction(stoker.Graph.from_pyg(random_hetero_data(0)), settings)
        trainer, sweep = Trainer(task, settings, GPU), layerwise.Sweep(task.graph, 8, device=GPU)
        list(trainer.epochs())
        results, scratch = trainer.test(), Path(tempfile.gettempdir())
        roomy = trainer.model.encode(sweep, scratch)
        with mock.patch.object(layerwise, "survey", lambda device: survey(device, gpu_memory=1)):
            cramped = trainer.model.encode(sweep, scratch)
            assert_close(trainer.test(), results)
        self.assertTrue(all(roomy[name].is_cuda and cramped[name].is_cpu for name in roomy))
        assert_close(cramped, roomy, check_device=False)

    def test_a_saved_run_resumes_with_its_embeddings(self):
        data = Data(edge_index=random_data(0, nodes=500, edges=5000).edge_index, num_nodes=500)
        settings = new_settings({"graph": "", "task": "link", "epochs": 2})
        task = LinkPrediction(stoker.Graph.from_pyg(data), settings)
        with tempfile.TemporaryDirectory() as folder:
            whole, path = Trainer(task, settings, GPU), Path(folder, "checkpoint")
            next(whole.epochs())
            whole.checkpoint().save(path)
            (expected,) = whole.epochs()
            resumed = Trainer(task, settings, GPU)
            resumed.restore(Checkpoint.load(path, task.scorecard))
        (actual,) = resumed.epochs()
        self.assertAlmostEqual(actual.metrics["loss"], expected.metrics["loss"], delta=1e-3)


@needs_gpu
class LinksOnRanks(unittest.TestCase):
    def test_two_ranks_on_one_gpu_train_and_resume_as_one(self):
        self.check(on_ranks(2, train_and_resume, "cuda:0"))

    @unittest.skipUnless(torch.cuda.device_count() > 1, "there is only one GPU")
    def test_two_gpus_train_and_resume_as_one(self):
        self.check(on_ranks(2, train_and_resume, "cuda:{}", backend="nccl"))

    def check(self, ranks):
        expected = train_and_resume(0, 1, "cpu")
        for each in ranks:
            assert_close(each, expected, rtol=0, atol=1e-3)


def train_and_resume(rank, size, name):
    """The last step has one edge, and so an empty batch."""
    device = torch.device(name.format(rank))
    torch.cuda.set_device(device.index or 0)
    pairs = torch.triu_indices(100, 100, 1)[:, ::16][:, :301]
    data = Data(edge_index=pairs, edge_time=torch.arange(301), num_nodes=100)
    exact = {"graph": "", "task": "link", "hidden": 8, "dropout": 0, "weight_decay": 1e-3}
    plain = {"fanout": "-1,-1", "batch_size": 240 // size}
    timed = {"by_time": True, "fanout": 4, "batch_size": 210 // size}
    found = []
    for given in (plain, plain | {"location": "host"}, timed | {"layout": "distributed"}):
        settings = new_settings(exact | given | {"epochs": 2})
        task = task_of(vars(settings))(stoker.Graph.from_pyg(data), settings)
        first, second = (Trainer(task, settings, device) for _ in range(2))
        next(first.epochs())
        with tempfile.NamedTemporaryFile() as file:
            keep(first.checkpoint(), lambda state: state.save(Path(file.name)))
            second.restore(None if rank else Checkpoint.load(Path(file.name), task.scorecard))
        (epoch,) = second.epochs()
        weights = [each.flatten().tolist() for each in second.model.state_dict().values()]
        found.append([epoch.metrics["loss"], weights, second.test()["test_metrics"]])
    return found
