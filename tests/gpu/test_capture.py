"""`stoker.capture`, against the same step run eagerly from the same weights on the same batches."""

import functools
import gc
import itertools
import random
import unittest
import warnings
from types import SimpleNamespace
from unittest import mock

import torch
import torch.nn.functional as F
import torch_geometric
from torch_geometric.data import Data

import stoker
from oracles.ranks import on_ranks
from oracles.simulator import needs_gpu, needs_simulator, recording
from oracles.typed import TypedSage, seeds_rows, typed_graph
from stoker.nn.capture.recording import Recording
from stoker.profiler.tracker import Tracker
from stoker.sampling.layout import layout_of
from stoker.training.loop.trainer import Trainer
from stoker.training.settings import Settings
from stoker.training.tasks.node import NodePrediction

NODES, SEEDS, SIZES = 4000, 16, (12, 16, 2, 4)
SETTING_UP = 3  # calls before the first replay


@functools.cache
def graph():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(NODES, SIZES[0], generator=generator)
    edges = torch.randint(NODES, (2, 5 * NODES), generator=generator)
    return Data(x=x, y=x[:, : SIZES[-1]].argmax(1), edge_index=edges)


@functools.cache
def batches(count=7, fanouts=(4, 3), **options):
    seeds = torch.arange(round(count * SEEDS))
    options = {"batch_size": SEEDS, "seed": 0, "device": "cuda", **options}
    return list(stoker.NeighborLoader(graph(), list(fanouts), seeds, **options))


@functools.cache
def typed_batches():
    seeds = "user", torch.arange(7 * SEEDS) % 30
    options = {"batch_size": SEEDS, "seed": 0, "device": "cuda", "disjoint": True}
    return list(stoker.NeighborLoader(typed_graph(), [3, 2], seeds, **options))


def users_loss(call, model, batch):
    return F.cross_entropy(call(model, batch), batch["user"].y[: batch["user"].batch_size])


def sage(**options):
    return stoker.nn.GraphSAGE(*SIZES, **options)


def seeds_loss(model, batch):
    return F.cross_entropy(model(batch), batch.y[: batch.batch_size])


def nodes_loss(model, batch):
    out = model(batch.x, batch.edge_index)
    return F.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size])


def training(model=sage, loss_of=seeds_loss, optimizer=torch.optim.Adam, **options):
    torch.manual_seed(0)
    model = model().cuda()
    # A large epsilon keeps Adam from making much of a gradient that is all rounding.
    options = {"lr": 0.01} | (options or {"eps": 1e-4})
    optimizer = optimizer(model.parameters(), **options)

    def step(batch):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        return loss

    return SimpleNamespace(model=model, optimizer=optimizer, step=step)


@needs_gpu
class Case(unittest.TestCase):
    def compare(self, make, supply=None, between=lambda run, index: None, tolerance=1e-4):
        """Returns the captured step and its warnings, if it trains just as the eager one does."""
        seen = []
        for wrap in (lambda step: step, stoker.capture):
            run, history = make(), []
            step = wrap(run.step)
            with warnings.catch_warnings(record=True, action="always") as caught:
                for index, batch in enumerate(supply or batches()):
                    result = step(batch)
                    left = [w.grad.clone() for w in run.model.parameters() if w.grad is not None]
                    history.append((result, left))
                    between(run, index)
            seen.append((history, run.model.state_dict()))
        torch.testing.assert_close(seen[1], seen[0], rtol=tolerance, atol=tolerance)
        return step, [str(each.message) for each in caught if "eagerly" in str(each.message)]

    def assert_replayed(self, make, supply=None, *, captures=1, replays=4, **options):
        step, said = self.compare(make, supply, **options)
        self.assertEqual((said, step.captures, step.replays), ([], captures, replays))

    def assert_eager(self, reason, make, supply=None, **options):
        step, said = self.compare(make, supply, **options)
        self.assertEqual((len(said), step.replays), (1, 0), said)
        self.assertRegex(
            said[0], f"^stoker.capture: step runs eagerly, because [^\n]*{reason}[^\n]*$"
        )


class Replays(Case):
    def test_stokers_models_get_the_unpadded_gradients(self):
        models = {"GraphSAGE": {}, "GCN": {}, "GAT": {"heads": 2}}
        for (name, options), gather in itertools.product(models.items(), (True, False)):
            model = functools.partial(getattr(stoker.nn, name), *SIZES, **options)
            with self.subTest(name, gather=gather):
                self.assert_replayed(functools.partial(training, model), batches(gather=gather))

    def test_gatv2_and_gin(self):
        for name, options in (("GAT", {"heads": 2, "v2": True}), ("GIN", {})):
            model = functools.partial(getattr(stoker.nn, name), *SIZES, **options)
            with self.subTest(name):
                self.assert_replayed(functools.partial(training, model))

    def test_typed_batches(self):
        for library, call in [
            (stoker.nn, TypedSage.on_batch),
            (stoker.nn, seeds_rows),
            (torch_geometric.nn, seeds_rows),
        ]:
            model = functools.partial(TypedSage, library, aggr="sum")
            make = functools.partial(training, model, functools.partial(users_loss, call))
            with self.subTest(library.__name__, call=call.__name__):
                self.assert_replayed(make, typed_batches())

    def test_typed_batches_with_dropout(self):
        model = functools.partial(TypedSage, dropout=0.3)
        step = stoker.capture(
            training(model, functools.partial(users_loss, TypedSage.on_batch)).step
        )
        losses = torch.stack([step(batch) for batch in typed_batches()])
        self.assertEqual((step.why_eager, step.replays), ("", 4))
        self.assertTrue(losses.isfinite().all())

    def test_a_last_hop_that_was_aggregated_before(self):
        for name, aggr, gather in (("GraphSAGE", "mean", False), ("GCN", "gcn", True)):
            model = functools.partial(getattr(stoker.nn, name), *SIZES)
            supply = batches(fanouts=(4, -1), gather=gather, last_hop=stoker.LastHop(graph(), aggr))
            with self.subTest(name):
                self.assert_replayed(functools.partial(training, model), supply)

    def test_layers_called_with_x_and_edges(self):
        for library in (stoker.nn, torch_geometric.nn):
            model = functools.partial(library.GraphSAGE, *SIZES)
            with self.subTest(library.__name__):
                self.assert_replayed(functools.partial(training, model, nodes_loss))

    def test_batches_from_the_cpu_sampler(self):
        with mock.patch("stoker.placement.plan._for_gpu", return_value=None):
            loader = stoker.NeighborLoader(graph(), [4, 3], batch_size=SEEDS, seed=0, device="cuda")
            self.assertEqual(loader.backend, "cpu")
            self.assert_replayed(training, list(itertools.islice(loader, 7)))

    def test_a_short_last_batch_runs_eagerly_between_replays(self):
        self.assert_replayed(training, batches(8.5) + batches(8.5)[:3], replays=8)

    def test_a_batch_that_outgrows_the_graph_gets_a_new_one(self):
        supply = batches(5, fanouts=(1, 1)) + batches(3, fanouts=(-1, -1)) + batches(2, (1, 1))
        # One loader's batches share their degrees, as these must to have one form.
        degrees = layout_of(supply[0]).degrees
        supply = [batch.clone() for batch in supply]
        for batch in supply:
            layout_of(batch)._replace(degrees=degrees).attach(batch)
        self.assert_replayed(training, supply, captures=2, replays=6)

    def test_a_graph_outlives_another_that_is_dropped(self):
        def between(run, index):
            if index == SETTING_UP:
                other = stoker.capture(training().step)
                for batch in batches():
                    other(batch)
                del other
                gc.collect()
                torch.cuda.empty_cache()

        self.assert_replayed(training, between=between)

    def test_a_schedulers_rate_takes_effect(self):
        def make(**options):
            run = training(**options)
            run.scheduler = torch.optim.lr_scheduler.ExponentialLR(run.optimizer, 0.6)
            return run

        def between(run, _):
            run.scheduler.step()
            self.assertIsInstance(run.optimizer.param_groups[0]["lr"], float)

        for options in [
            {},
            {"optimizer": torch.optim.AdamW, "fused": True, "eps": 1e-4},
            {"optimizer": torch.optim.SGD, "momentum": 0.9, "lr": 0.5},
        ]:
            with self.subTest(options):
                self.assert_replayed(functools.partial(make, **options), between=between)

    def test_dropout_differs_on_every_replay(self):
        def gat():
            return stoker.nn.GAT(*SIZES, heads=2, dropout=0.4)

        pyg = functools.partial(torch_geometric.nn.GraphSAGE, *SIZES, dropout=0.4)
        for model, loss_of in [(gat, seeds_loss), (pyg, nodes_loss)]:
            step = stoker.capture(training(model, loss_of, lr=0.0).step)
            losses = [step(batches()[0]) for _ in range(SETTING_UP + 4)]
            self.assertEqual((step.why_eager, step.replays), ("", 4))
            self.assertEqual(len({loss.item() for loss in losses}), len(losses))

    def test_statistics_of_the_seeds_advance_once_a_step(self):
        def model():
            return torch.nn.Sequential(sage(), torch.nn.BatchNorm1d(SIZES[-1]))

        self.assert_replayed(functools.partial(training, model))

    def test_mixed_precision_with_a_loss_scale(self):
        def make():
            run, scaler = training(fused=True, eps=1e-4), torch.GradScaler(growth_interval=2)

            def step(batch):
                with torch.autocast("cuda", torch.float16):
                    loss = seeds_loss(run.model, batch)
                scaler.scale(loss).backward()
                scaler.step(run.optimizer)
                scaler.update()
                run.optimizer.zero_grad()
                return {"loss": loss, "scale": scaler.scale(torch.ones_like(loss))}

            return SimpleNamespace(model=run.model, step=step)

        self.assert_replayed(make, tolerance=1e-2)

    def test_gradients_accumulate_for_an_optimiser_outside(self):
        def make():
            run = training()
            model = run.model

            def step(batch):
                loss = seeds_loss(model, batch)
                loss.backward()
                return loss.detach()

            run.step = step
            return run

        def between(run, index):
            if index % 3 == 2:
                run.optimizer.step()
                run.optimizer.zero_grad()

        self.assert_replayed(make, batches(15), between=between, captures=2, replays=9)

    def test_a_python_value_that_changes_is_followed(self):
        def make():
            weights = {"loss": 1.0}
            run = training(loss_of=lambda model, batch: weights["loss"] * seeds_loss(model, batch))
            run.weights = weights
            return run

        def between(run, index):
            run.weights["loss"] = 1.0 if index < 4 else 3.0

        self.assert_replayed(make, batches(9), between=between, captures=2, replays=4)

    def test_the_profiler_counts_replays_as_steps(self):
        step, tracker = stoker.capture(training().step), Tracker()
        for batch in batches()[:SETTING_UP]:
            step(batch)
        tracker.start()
        try:
            for batch in batches():
                step(batch)
        finally:
            tracker.stop()
        self.assertEqual((step.replays, tracker.updates), (len(batches()),) * 2)

    def test_links(self):
        def loss_of(model, batch):
            ends = model(batch)[batch.edge_label_index]
            return F.binary_cross_entropy_with_logits((ends[0] * ends[1]).sum(1), batch.edge_label)

        pairs = graph().edge_index[:, : 7 * SEEDS]
        options = {"neg_sampling_ratio": 1.0, "batch_size": SEEDS, "seed": 0, "device": "cuda"}
        supply = list(stoker.LinkNeighborLoader(graph(), [4, 3], edge_label_index=pairs, **options))
        self.assert_replayed(functools.partial(training, loss_of=loss_of), supply)


class Refusals(Case):
    def assert_eager_with(self, reason, extra):
        def loss_of(model, batch):
            return seeds_loss(model, batch) + extra(model, batch)

        with self.subTest(reason):
            self.assert_eager(reason, functools.partial(training, loss_of=loss_of))

    def test_batch_norm_over_all_nodes(self):
        model = functools.partial(sage, norm="batch_norm")
        self.assert_eager("batch_norm over", functools.partial(training, model))

    def test_whatever_padding_would_reach(self):
        self.assert_eager_with("mean over", lambda _, batch: 1e-9 * batch.x.mean())
        self.assert_eager_with("div with", lambda _, batch: batch.x[0, 0] / batch.num_nodes)
        self.assert_eager_with("padding would reach", lambda _, b: (b.x.T @ b.x)[0, 0] / 100)
        self.assert_eager_with("differ in its result", lambda _, b: (b.n_id >= 0).sum() / 100)

    def test_a_loss_over_all_nodes_whose_mask_ignores_the_extremes(self):
        def masked(model, batch):
            out = model(batch.x, batch.edge_index)
            return F.cross_entropy(out, batch.y.masked_fill(batch.y != 1, -100))

        self.assert_eager_with("nll_loss_forward over", masked)
        self.assert_eager_with("mse_loss over", lambda _, batch: F.mse_loss(batch.x, batch.x))

    def test_whatever_needs_the_host(self):
        self.assert_eager_with(r"item\(\)", lambda _, batch: batch.x[0, 0].item())
        self.assert_eager_with("waits", lambda _, batch: batch.x[batch.y > 0].sum())
        self.assert_eager_with("moves data", lambda _, batch: batch.x[0, 0].cpu())
        self.assert_eager_with("on the CPU", lambda *_: torch.rand(()))
        self.assert_eager_with("batch.num_sampled_nodes", lambda _, b: b.num_sampled_nodes[1])

    def test_the_gpu_is_usable_after_a_capture_that_cuda_refused(self):
        def waiting(*_):
            torch.cuda.synchronize()
            return torch.rand((), device="cuda")

        self.assert_eager_with("capturing it failed", waiting)
        self.assert_replayed(training)

    def test_side_effects_happen_once_a_call(self):
        log = []
        self.assert_eager_with("it changes log", lambda *_: log.append(None) or 0)
        self.assertEqual(len(log), 2 * len(batches()))
        self.assert_eager_with("random numbers", lambda *_: random.random() > 1)

    def test_a_scheduler_inside(self):
        def make():
            run = training()
            inner, scheduler = run.step, torch.optim.lr_scheduler.StepLR(run.optimizer, 5)

            def step(batch):
                loss = inner(batch)
                scheduler.step()
                return loss

            run.step = step
            return run

        self.assert_eager("it changes scheduler", make)

    def test_a_value_that_changes_before_every_call(self):
        def between(run, index):
            run.model.dropout.inplace = index

        self.assert_eager("inplace keeps changing", training, batches(20), between=between)

    def test_an_optimiser_that_counts_on_the_host(self):
        self.assert_eager("Adagrad", functools.partial(training, optimizer=torch.optim.Adagrad))

    def test_a_graph_that_would_leave_no_memory_for_an_eager_step(self):
        with mock.patch("torch.cuda.mem_get_info", return_value=(1 << 10, 1 << 30)):
            self.assert_eager("memory", training)

    def test_batches_that_cannot_be_padded(self):
        self.assert_eager("not in hops", training, batches(subgraph_type="induced"))

        def loss_of(model, batch):
            return seeds_loss(model, batch.clone().cuda())

        make = functools.partial(training, loss_of=loss_of)
        self.assert_eager("on the GPU already", make, batches(device="cpu"))


@needs_gpu
class Training(unittest.TestCase):
    def test_a_run_is_the_same_with_and_without(self):
        for options in [{}, {"model": "gat", "amp": True}, {"model": "gcn", "accumulate": 2}]:
            with self.subTest(options):
                (replays, weights), (_, expected) = (train(0, 1, c, options) for c in (True, False))
                self.assertGreaterEqual(replays, 6)
                tolerance = 2e-2 if "amp" in options else 1e-3
                torch.testing.assert_close(weights, expected, rtol=0, atol=tolerance)

    def test_each_rank_replays_on_its_own(self):
        for (replays, weights), (_, expected) in on_ranks(2, train_both_ways):
            self.assertGreaterEqual(replays, 6)
            torch.testing.assert_close(weights, expected, rtol=0, atol=1e-3)


def train(rank, size, capture, options):
    small = {"batch_size": SEEDS, "hidden": 16, "fanout": (4, 3), "epochs": 2, "steps": 6}
    settings = Settings("", capture=capture, **small, **options)
    task = NodePrediction(stoker.Graph.from_pyg(graph()), settings)
    trainer = Trainer(task, settings, torch.device("cuda", 0))
    with mock.patch.object(Recording, "step", autospec=True, side_effect=Recording.step) as replay:
        list(trainer.epochs())
    assert capture or not replay.called
    weights = torch.nn.utils.parameters_to_vector(trainer.model.parameters())
    return replay.call_count, weights.tolist()


def train_both_ways(rank, size):
    return [train(rank, size, capture, {}) for capture in (True, False)]


@needs_simulator
class Traces(unittest.TestCase):
    def test_two_batches_give_one_trace(self):
        first, second = batches()[:2]
        self.assertNotEqual(first.num_nodes, second.num_nodes)
        for model in (sage, functools.partial(stoker.nn.GAT, *SIZES, heads=2)):
            traces = []
            for batch in (first, second):
                step = stoker.capture(training(model, fused=True).step)
                largest = max(batches(), key=lambda each: each.num_edges)
                for each in (first, largest):
                    step(each)
                with recording() as record:
                    step(batch)
                traces.append(record.captured)
            self.assertGreater(len(traces[0]), 10)
            self.assertEqual(*traces)

    def test_a_replay_is_one_graph_and_no_wait(self):
        step = stoker.capture(training().step)
        for batch in batches()[: SETTING_UP + 1]:
            step(batch)
        with recording() as record:
            step(batches()[-1])
        launches = [call.name for call in record.of("launch")]
        self.assertEqual((launches.count("graph"), record.of("wait")), (1, []))
        self.assertLessEqual(len(launches), 8, record)
