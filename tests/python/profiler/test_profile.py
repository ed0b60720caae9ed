import json
import threading
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader
from torch_geometric import loader as pyg
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.nn import SAGEConv

import stoker
from stoker.doctor.files import read_evidence
from stoker.profiler import scopes, timeline, tracker
from stoker.profiler.loaders import _describe
from stoker.profiler.window import Window

pytestmark = pytest.mark.alone


@pytest.fixture
def spend(monkeypatch):
    """Moves the profiler's clock, which otherwise stands still."""
    now = [0.0]
    monkeypatch.setattr(timeline, "perf_counter", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def profile_of(run):
    return run._evidence().profiles[0]


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        model(batch).sum().backward()
        optimizer.step()


def test_each_stage_gets_its_own_time(spend):
    model = nn.Sequential(nn.Linear(2, 2))
    model[0].register_forward_hook(lambda *_: spend(2))
    model[0].weight.register_hook(lambda _: spend(3))
    optimizer, second = (torch.optim.SGD([weight], lr=0.1) for weight in model.parameters())
    optimizer.register_step_pre_hook(lambda *_: spend(4))
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    loader = DataLoader(range(8), collate_fn=lambda _: spend(1) or torch.ones(2))
    with stoker.profile() as run:
        spend(100)  # before the first step
        for batch in loader:
            with stoker.scope("mine"):
                loss = model(batch).sum()
                spend(5)
            with stoker.scope("copy"):
                spend(6)
            loss.backward()
            optimizer.step()
            second.step()
    stages = {"loader": 1, "forward": 2, "backward": 3, "optimizer": 4, "other": 5, "copy": 6}
    assert run.summary() == {"steps": 8, "stages": stages, "scopes": {"mine": 8 * 7}}
    assert "21000.0 ms a step, over 6 steps" in str(run)


def test_a_step_inside_the_optimisers_closure_is_split_too(spend):
    model = nn.Linear(2, 2)
    model.register_forward_hook(lambda *_: spend(2))
    model.weight.register_hook(lambda _: spend(3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with stoker.profile() as run:
        for _ in range(5):
            optimizer.step(lambda: model(torch.ones(2)).sum().backward())
    stages = run.summary()["stages"]
    assert (stages["forward"], stages["backward"], stages["optimizer"]) == (2, 3, 0)
    assert "over 3 steps" in str(run) and "The model is on cpu" in str(run)


def test_the_model_is_seen_inside_a_scope_named_forward():
    with stoker.profile() as run, stoker.scope("forward"):
        nn.Linear(2, 2)(torch.ones(2))
    assert profile_of(run).model_device == "cpu"


@pytest.mark.parametrize("steps_on_the_cpu", [1, 20])
def test_a_model_that_leaves_the_cpu_is_not_blamed_for_it(steps_on_the_cpu):
    """As when lazy layers get their shapes first. The larger table stays behind on purpose."""
    model, table = nn.Linear(2, 2), nn.Embedding(100, 2)
    with stoker.profile() as run:
        train(model, torch.ones(steps_on_the_cpu, 2))
        model.to("meta")
        for _ in range(20):
            train(model, [table(torch.tensor(0)).detach().to("meta")])
    assert profile_of(run).model_device == "meta"


def test_evaluation_is_no_progress_where_there_is_an_optimiser():
    model = nn.Linear(2, 2)
    torch.optim.SGD(model.parameters())
    with stoker.profile() as run:
        for batch in DataLoader(torch.ones(5, 2)):
            model(batch)
    assert (run._tracker.steps, run._tracker.progress()) == (5, 0)


class Timed(nn.Linear):
    """A forward pass takes 2 s while it learns and otherwise 20 s, and a backward pass 3 s."""

    def __init__(self, spend):
        super().__init__(2, 2)
        self.register_forward_hook(lambda *_: spend(2 if torch.is_grad_enabled() else 20))
        self.weight.register_hook(lambda _: spend(3))


def without_zeros(stages):
    return {stage: seconds for stage, seconds in stages.items() if seconds}


@pytest.mark.parametrize(("accumulated", "steps"), [(1, 12), (3, 4)])
def test_validation_is_counted_apart_from_training(spend, cli, tmp_path, accumulated, steps):
    """One loader serves both, validation comes first too, and it may cut into an accumulation."""
    model = Timed(spend)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = DataLoader(range(7), 2, collate_fn=lambda _: spend(1) or torch.ones(2))

    @torch.no_grad()
    def validate():
        for batch in loader:
            model(batch)

    with stoker.profile() as run:
        validate()
        for epoch in range(3):
            for index, batch in enumerate(loader, 4 * epoch + 1):
                model(batch).sum().backward()
                if index % accumulated == 0:
                    optimizer.step()
            validate()
    summary, found = run.summary(), profile_of(run)
    assert (summary["steps"], summary["evaluation"]["batches"]) == (steps, 16)
    each = {"loader": accumulated, "forward": 2 * accumulated, "backward": 3 * accumulated}
    assert without_zeros(summary["stages"]) == each
    assert without_zeros(summary["evaluation"]["stages"]) == {"loader": 1, "forward": 20}
    assert found.timing.steps == steps - 2
    assert (found.loader.batches, found.loader.samples) == {1: (10, 17), 3: (6, 10)}[accumulated]
    assert found.evaluation.loader.batches == found.evaluation.timing.steps
    assert "Validation and test: 21000.0 ms a batch" in str(run)
    run.save(tmp_path / "run.json")
    assert read_evidence(tmp_path / "run.json").profiles == [found]
    [shown] = json.loads(cli("doctor", "--json", tmp_path / "run.json")[1])["evaluation"]
    assert shown["seconds"] == 21 * shown["batches"] > 0


def test_validation_on_a_whole_graph_is_apart_but_a_teacher_is_not(spend):
    model, teacher, x = Timed(spend), Timed(spend).eval(), torch.ones(2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with stoker.profile() as run:
        for _ in range(5):
            with torch.no_grad():
                target = teacher(x)
            (model(x) - target).sum().backward()
            optimizer.step()
    assert "evaluation" not in run.summary()
    assert without_zeros(run.summary()["stages"]) == {"forward": 22, "backward": 3}

    with stoker.profile() as run:
        for _ in range(5):
            model(x).sum().backward()
            optimizer.step()
            with torch.no_grad():
                model(x)
    summary = run.summary()
    assert (summary["steps"], summary["evaluation"]["batches"]) == (5, 5)
    assert without_zeros(summary["stages"]) == {"forward": 2, "backward": 3}
    assert without_zeros(summary["evaluation"]["stages"]) == {"forward": 20}


def test_gradients_from_autograd_grad_make_steps_too():
    model = nn.Linear(2, 2, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with stoker.profile() as run:
        for batch in DataLoader(torch.ones(5, 2)):
            [model.weight.grad] = torch.autograd.grad(model(batch).sum(), model.weight)
            optimizer.step()
    assert (run._tracker.trained, run._tracker.evaluated) == (5, 0)


def test_a_forked_worker_is_not_timed():
    loader = DataLoader(
        [0],
        collate_fn=lambda _: len(scopes.trackers),
        num_workers=1,
        multiprocessing_context="fork",
    )
    with stoker.profile():
        assert (list(loader), len(scopes.trackers)) == ([0], 1)


def test_only_a_move_between_devices_is_a_copy():
    with stoker.profile() as run:
        torch.ones(2).to(torch.float16).cpu()
    assert "copy" not in run.summary()["stages"]
    with stoker.profile() as run:
        torch.ones(2).to("meta")
    assert run.summary()["stages"]["copy"] > 0


def test_batches_without_a_backward_pass_are_steps_too():
    model = nn.Linear(2, 2)
    with stoker.profile() as run, torch.no_grad():
        for batch in DataLoader(torch.ones(5, 2)):
            model(batch)
    assert run.summary()["steps"] == 5


def test_updates_written_by_hand_are_steps(monkeypatch):
    monkeypatch.setattr(tracker, "_has_optimizer", lambda: False)  # other tests have made some
    model = nn.Linear(2, 2)
    with stoker.profile() as run:
        for batch in DataLoader(torch.ones(5, 2)):
            model(batch).sum().backward()
    assert run.summary()["steps"] == 5


def test_ending_the_last_pass_is_not_blamed_on_its_batches():
    def order():
        yield from range(4)
        time.sleep(0.2)

    with stoker.profile() as run:
        train(nn.Linear(2, 2), DataLoader(torch.ones(4, 2), sampler=order()))
    assert sum(profile_of(run).loader.part_seconds.values()) < 0.2


def test_other_threads_are_left_out():
    with stoker.profile() as run:
        thread = threading.Thread(
            target=train, args=(nn.Linear(2, 2), DataLoader(torch.ones(5, 2)))
        )
        thread.start()
        thread.join()
    assert run.summary()["steps"] == 0


def test_torch_is_as_it_was_afterwards_even_if_runs_nest_and_fail():
    owners = (nn.Module, torch.Tensor, DataLoader, torch.autograd, dist)
    train(nn.Linear(2, 2), DataLoader(torch.ones(1, 2)))  # torch imports more on first use
    before = [dict(vars(owner)) for owner in owners]
    with pytest.raises(RuntimeError), stoker.profile() as outer, stoker.profile() as inner:
        train(nn.Linear(2, 2), DataLoader([torch.ones(2)] * 3 + [torch.ones(7)]))
    assert [dict(vars(owner)) for owner in owners] == before
    assert outer.summary()["steps"] == inner.summary()["steps"] == 3


def test_lazy_and_compiled_models_still_work():
    graphs = []

    class Model(nn.Sequential):
        def forward(self, x):
            return super().forward(x.to(torch.float32)).cpu()

    with stoker.profile() as run:
        SAGEConv(-1, 4).to("cpu").cpu()
        model = Model(nn.Linear(2, 2), nn.ReLU())
        compiled = torch.compile(
            model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g.forward
        )
        train(compiled, torch.ones(4, 2))
    assert run.summary()["steps"] == 4 and len(graphs) == 1


def test_accumulation_without_no_sync_is_counted(tmp_path):
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        with stoker.profile() as run:
            for _ in range(4):
                with model.no_sync():
                    model(torch.ones(2)).sum().backward()
                for _ in range(3):
                    model(torch.ones(2)).sum().backward()
                optimizer.step()
    finally:
        dist.destroy_process_group()
    assert profile_of(run).reductions_per_update == 3
    assert run.summary()["stages"]["communication"] > 0


@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
@pytest.mark.parametrize("name", ["NeighborLoader", "LinkNeighborLoader"])
def test_sampling_loaders_are_told_apart(name):
    data = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2)
    kinds = [_describe(getattr(home, name)(data, [1])).kind for home in (pyg, stoker)]
    assert kinds == ["pyg", "stoker"] and _describe(pyg.DataLoader([data])).kind == "graphs"


def test_stokers_loader_adds_its_stages_and_a_whole_graph_is_noticed():
    data = Data(x=torch.rand(500, 16), edge_index=torch.randint(500, (2, 5000)))
    model = SAGEConv(16, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def run_on(batches):
        with stoker.profile() as run:
            for batch in batches:
                model(batch.x, batch.edge_index).sum().backward()
                optimizer.step()
        return run

    loader = stoker.NeighborLoader(data, [3], batch_size=50, seed=0)
    run = run_on(loader)
    loader.set_epoch(0)
    rows = sum(batch.num_nodes for batch in list(loader)[2:])
    found = profile_of(run)
    assert (found.loader.kind, found.loader.batches, found.whole_graph_edges) == ("stoker", 8, None)
    assert found.loader.part_seconds.keys() >= {"sample", "deduplicate", "gather"}
    assert found.loader.part_bytes["gather"] >= rows * 16 * 4
    assert "GB/s" in str(run) and "queue depth" in str(run)
    assert profile_of(run_on([data] * 2)).whole_graph_edges == 5000
    assert profile_of(run_on([data, data.subgraph(torch.arange(400))])).whole_graph_edges is None


@pytest.mark.parametrize(("transform", "parts"), [(None, ""), (lambda graph: graph, "dataset")])
def test_stokers_loader_of_small_graphs_is_timed(transform, parts):
    class Graphs(InMemoryDataset):
        def __init__(self):
            super().__init__(transform=transform)
            self.data, self.slices = self.collate([Data(x=torch.ones(3, 2))] * 18)

    loader = stoker.DataLoader(Graphs(), batch_size=4)
    with stoker.profile() as run:
        train(nn.Linear(2, 2), (batch.x for batch in loader))
    found = profile_of(run).loader
    assert (found.kind, found.batches, found.samples) == ("stoker", 3, 10)
    assert found.part_seconds.keys() == {"collate", *parts.split()}
    assert bool(found.unpacked) == bool(transform)


def test_scopes_are_ranges_for_torchs_profiler_and_nvtx(monkeypatch):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as theirs:
        stoker.scope("as a decorator")(lambda: None)()
    assert "as a decorator" in {event.name for event in theirs.events()}
    calls = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda.nvtx, "range_push", calls.append)
    monkeypatch.setattr(torch.cuda.nvtx, "range_pop", lambda: calls.append("pop"))
    with stoker.scope("phase"):
        assert calls == ["phase"]
    assert calls == ["phase", "pop"]


def test_the_window_records_the_line_of_each_item_call(tmp_path):
    window = Window(tmp_path / "trace")
    window.open(on_gpu=False)
    assert torch.ones(1).item() == bool(torch.ones(1))
    window.close()
    names = [
        event.get("name", "")
        for event in json.loads((tmp_path / "trace").read_text())["traceEvents"]
    ]
    assert sum(name.startswith(f"{__file__}(") for name in names) == 2


def test_a_run_is_a_chrome_trace_a_report_and_evidence(tmp_path):
    loader = DataLoader(range(6), collate_fn=lambda _: time.sleep(0.03) or torch.ones(2))
    with stoker.profile() as run, stoker.scope("<script>\x1b"):
        train(nn.Linear(2, 2), loader)
    [finding] = [finding for finding in run.findings() if finding["id"] == "input-bound"]
    assert "collating" in finding["evidence"]

    run.save(tmp_path / "run.json")
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    waits = [e for e in events if e["name"] == "loader" and e["dur"] >= 29_000]
    assert len(waits) == 6 and waits[0]["ts"] == pytest.approx(time.time() * 1e6, abs=120e6)
    assert read_evidence(tmp_path / "run.json").profiles == [profile_of(run)]

    run.save(tmp_path / "run.html")
    page = (tmp_path / "run.html").read_text()
    assert "input-bound" in page and r"&lt;script&gt;\x1b" in page and "<script" not in page
