"""The names, signatures, flags and JSON keys that a release's docs showed. Add; never remove."""

import inspect
import json
import re
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest
import torch
import torch_geometric

import stoker
from oracles import nvml
from release.results import document, output

FILES = Path(__file__).with_name("0.1.0")

PYG_TAIL = """time_attr=None, weight_attr=None, transform=None, transform_sampler_output=None,
    is_sorted=False, filter_per_worker=None, neighbor_sampler=None, directed=True"""
PYG_DRAWS = """replace=False, subgraph_type="directional", disjoint=False,
    temporal_strategy="uniform" """
OURS = """device=None, seed=None, threads=None, prefetch=None, memory=None, gpu_memory=None,
    gather=True, distributed=False, **kwargs"""

SIGNATURES = {
    "Graph.from_pyg": "data",
    "Graph.to_pyg": "self",
    "Graph.save": "self, path",
    "open": "path",
    "NeighborLoader": f"""data, num_neighbors, input_nodes=None, input_time=None, {PYG_DRAWS},
        {PYG_TAIL}, *, {OURS}""",
    "LinkNeighborLoader": f"""data, num_neighbors, edge_label_index=None, edge_label=None,
        edge_label_time=None, {PYG_DRAWS}, neg_sampling=None, neg_sampling_ratio=None, {PYG_TAIL},
        *, exclude_label_edges=False, strict_negatives=False, {OURS}""",
    "NeighborLoader.set_epoch": "self, epoch",
    "NeighborLoader.set_shares": "self, shares",
    "LinkNeighborLoader.set_epoch": "self, epoch",
    "LinkNeighborLoader.set_shares": "self, shares",
    "Table": """rows, location="host", layout="continuous", dtype=None, cache=None, *, device=None,
        block_rows=None, weights=None""",
    "Table.gather": "self, ids, out_dtype=None",
    "Table.scatter": "self, ids, rows",
    "Table.fill_cache": "self, visits",
    "FeatureStore": "**options",
    "Embedding": 'rows, width=None, location="host", layout="continuous", *, device=None, std=1.0',
    "optim.SGD": "embeddings, lr=0.001, *, weight_decay=0",
    "optim.Adam": "embeddings, lr=0.001, betas=(0.9, 0.999), eps=1e-8, weight_decay=0",
    "optim.Adagrad": """embeddings, lr=0.01, lr_decay=0, weight_decay=0,
        initial_accumulator_value=0, eps=1e-10""",
    "optim.RMSprop": "embeddings, lr=0.01, alpha=0.99, eps=1e-8, weight_decay=0",
    "gpus": "",
    "profile": "",
    "scope": "name",
}

FLAGS = {
    "train": """task edge-type model fanout batch-size accumulate hidden heads dropout lr epochs
        patience seed amp root steps device devices threads prefetch memory gpu-memory dtype
        location cache layout block-rows balance-threshold timeout config out resume json""",
    "predict": "out embeddings top graph root device",
    "import": """out source target weight undirected source-type target-type relation nodes
        nodes-type id label split features feature-width feature-dtype dtype delimiter header
        no-header skip encoding decimal comment quote nodes-delimiter nodes-header nodes-no-header
        nodes-skip seed memory force json""",
    "generate": "out scale seed dtype force json",
    "info": "verify json",
    "bench gather": "width location dtype layout size device devices json",
    "bench loader": """batches config fanout batch-size root threads prefetch memory gpu-memory
        dtype location cache device json""",
    "tune": "out budget target-accuracy config root device devices memory gpu-memory json",
    "gpus": "watch json id query-gpu format loop from columns",
    "record": "out interval",
    "report": "out columns",
    "serve": "host port id interval",
    "doctor": "steps out columns json",
}

# By command, then by the way from the top of the document. A list stands for its first item.
KEYS = {
    "train plain.stoker --epochs 1 --out run": {
        "": "test_accuracy val_accuracy best_epoch",
        "epochs": "loss train_accuracy val_loss val_accuracy seconds loader_wait_seconds",
        "epochs/ranks": """seeds forward_seconds loader_wait_seconds exchange_seconds
            exchanged_bytes""",
    },
    "train typed.stoker --task link --epochs 1 --out run": {
        "": "test_recall_at_20 val_recall_at_20 popular_recall_at_20 test_auc val_auc best_epoch",
        "epochs": "loss train_auc val_recall_at_20 val_auc seconds loader_wait_seconds",
    },
    "info plain.stoker": {
        "": "num_nodes num_edges num_features num_classes bytes format_version node_sets edge_sets"
    },
    "generate demo --scale 0.1 --out demo.stoker": {"": "num_nodes num_edges num_features"},
    "bench gather --size 1MiB --width 32 --location host --dtype float32 --device cpu": {
        "": "ranks",
        "gathers": """location layout dtype width rows_per_second gb_per_second ceiling
            share_of_ceiling index_select_gb_per_second index_select_reused_gb_per_second""",
    },
    "bench loader plain.stoker --batches 2 --batch-size 4": {
        "": "plan batches milliseconds_per_batch nodes edges cache_hit_rate",
        "stages/gather": "milliseconds bytes",
    },
    "tune plain.stoker --budget 0.1 --out fast.toml": {
        "": "settings seconds complete accuracy_trials",
        "speed_trials": "settings seconds problem",
    },
    "doctor doctor.json": {
        "": "timings checks notes",
        "findings": "id severity evidence fix share",
    },
}

GPU_KEYS = {
    "": "hostname driver_version cuda_version query_time",
    "gpus": """index name uuid pci.bus_id error vgpu.licensed mig.enabled mig.devices
        utilization.gpu utilization.memory utilization.enc utilization.dec fan.speed memory.total
        memory.reserved memory.used memory.free temperature.gpu temperature.gpu.tlimit
        temperature.memory temperature.slowdown temperature.shutdown power.draw power.limit
        enforced.power.limit pstate clocks.current.graphics clocks.current.sm clocks.current.memory
        clocks.max.graphics clocks.max.sm clocks.max.memory clocks_event_reasons.active
        pcie.link.gen.current pcie.link.gen.max pcie.link.width.current pcie.link.width.max pcie.tx
        pcie.rx nvlink.tx nvlink.rx nvlink.active nvlink.errors activity.sm activity.occupancy
        activity.tensor activity.dram""",
    "gpus/processes": """pid username command full_command gpu_memory_usage cpu_percent
        cpu_memory_usage gpu_instance""",
    "gpus/mig.devices": "index gpu_instance compute_instance uuid profile memory.used activity.sm",
    "gpus/nvlinks": "index active speed tx rx errors",
    "gpus/peers": "index path access",
    "host": """cpu.utilization cpu.per_core cpu.iowait cpu.cores cpu.quota cpu.throttled ram.total
        ram.used swap.used swap.in swap.out""",
}


def assert_accepts(function, documented):
    """Every call that the documented signature allows still means the same."""
    now = inspect.signature(function).parameters
    for position, then in enumerate(inspect.signature(documented).parameters.values()):
        if then.kind is then.VAR_KEYWORD:
            assert any(parameter.kind is then.kind for parameter in now.values())
            continue
        assert then.default is then.empty or now[then.name].default == then.default, then.name
        if then.kind is not then.KEYWORD_ONLY:
            assert (list(now)[position], now[then.name].kind) == (then.name, then.kind)


def assert_has(whole, keys):
    for way, names in keys.items():
        part = whole
        for step in filter(None, way.split("/")):
            part = part[step][0] if isinstance(part[step], list) else part[step]
        assert part.keys() >= set(names.split()), way


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    assert name.split(".")[0] in stoker.__all__
    documented = eval(f"(lambda {SIGNATURES[name]}: None)")
    assert_accepts(reduce(getattr, name.split("."), stoker), documented)


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv", "GCNConv", "GraphSAGE", "GAT", "GCN"])
def test_layers_and_models_have_the_signatures_of_pyg(name):
    ours, theirs = getattr(stoker.nn, name), getattr(torch_geometric.nn, name)
    assert_accepts(ours, theirs)
    assert_accepts(ours.forward, theirs.forward)


def test_members(tmp_path):
    graph = stoker.open(FILES / "plain.stoker")
    loader = stoker.NeighborLoader(graph, [2], gather=False)
    assert (graph.num_nodes, graph.num_edges, loader.backend) == (60, 200, "cpu")
    assert isinstance(loader.plan, str) and loader.data.x.shape == (60, 3)
    assert next(iter(loader)).x_table.shape == (60, 3)
    embedding = stoker.Embedding(5, 2)
    table = embedding.table
    assert (embedding.num_embeddings, embedding.embedding_dim, table.shape) == (5, 2, (5, 2))
    assert (table.dtype, table.nbytes) == (torch.float32, 40)
    assert (table.location, table.layout) == ("host", "continuous")
    assert issubclass(stoker.InputError, ValueError)
    with stoker.profile() as run:
        list(loader)
    assert run.summary().keys() >= {"steps", "stages", "scopes"}
    assert all(finding.keys() >= {"id", "fix"} for finding in run.findings())
    run.save(tmp_path / "run.json")
    assert "traceEvents" in json.loads((tmp_path / "run.json").read_text())


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, cli):
    offered = re.findall(r"--([\w-]+)", output(cli, *command.split(), "--help"))
    assert set(offered) >= set(FLAGS[command].split())


@pytest.mark.parametrize("command", KEYS)
def test_json_keys(command, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "release"))
    assert_has(document(cli, *command.split()), KEYS[command])


def test_keys_of_a_reading():
    program = "import json, stoker; print(json.dumps(stoker.gpus()))"
    script = nvml.environment("gpus=2 gpm=1 mig=3:700 processes=4000001:100:3 links=2")
    assert_has(
        json.loads(subprocess.check_output([sys.executable, "-c", program], env=script)), GPU_KEYS
    )
