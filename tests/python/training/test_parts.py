"""`train` and `predict` on a graph in parts, against the same commands on the whole graph."""

import contextlib
import io
import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import stoker
from oracles import shop
from oracles.parts import scatter_parts
from oracles.ranks import on_ranks
from stoker.cli import main
from stoker.partitioning import partition
from stoker.runtime.errors import InputError
from stoker.store.columns import Column, Field, Kind, Role
from stoker.training.nodes import inference
from stoker.training.run.folder import Run
from stoker.training.scoring import layerwise

RANKS = 3
# Nothing here is random but the order of the seeds, which all ranks share.
EXACT = ["--hidden", 8, "--dropout", 0, "--epochs", 1, "--device", "cpu", "--json"]
ALL = ["--fanout", "-1,-1"]


def commands(rank, size, *listed):
    """Each command's status, output and error output. Inference takes several batches."""
    outcomes = []
    for arguments in listed:
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            mock.patch.object(Run, "_plot"),
            mock.patch.object(layerwise, "BATCH_VALUES", 1 << 13),
            mock.patch.object(inference, "_MOST_SEEDS", 90),
        ):
            try:
                main([str(word).format(rank=rank) for word in arguments])
            except SystemExit as stop:
                outcomes.append((stop.code, out.getvalue(), err.getvalue()))
    return outcomes


def succeeding(size, *listed):
    first, *others = on_ranks(size, commands, *listed) if size > 1 else [commands(0, 1, *listed)]
    assert [err for status, _, err in first if status] == []
    assert others == [[(0, "", "")] * len(listed)] * (size - 1)
    return [out for _, out, _ in first]


def spread(whole):
    """Each rank gets a folder with its own part alone, as a machine would have."""
    scatter_parts(stoker.open(whole), folder := whole.with_name(f"{whole.name}.parts"), RANKS)
    return folder / "{rank}"


def with_columns(data):
    """Huge numbers, gaps and 40 categories for nodes, and columns and weights for edges."""
    data = data.clone()
    data.x[:, 0], data.x[::7, 1], data.x[:, 2] = (
        1e6 * data.x[:, 0],
        torch.nan,
        torch.arange(400) % 40,
    )
    data.edge_attr, data.edge_weight = 100 * torch.randn(2000, 2), torch.rand(2000) + 0.1
    graph, names = stoker.Graph.from_pyg(data), [f"kind {code}" for code in range(40)]
    fields = [
        Field("size", Kind.NUMBER),
        Field("age", Kind.NUMBER, gaps=True),
        Field("kind", Kind.CATEGORY, categories=names),
        Field("rest", Kind.NUMBER, 2),
    ]
    graph.nodes.schema["x"] = Column(Role.FEATURES, Kind.MIXED, fields)
    return graph


def node_cases(data, store):
    torch.manual_seed(0)
    nodes = torch.arange(400)
    data.train_mask = nodes < 193  # The last step has one seed, so two ranks' batches are empty.
    plain, columns = store(data, "plain"), store(with_columns(data), "columns")
    data.y = data.x[:, 0] * data.x[:, 1]
    del data.train_mask, data.val_mask, data.test_mask
    numbers = store(data, "numbers")
    data.y, data.x, data.num_nodes = data.x[:, :3] > 1, None, 400
    data.edge_attr = torch.randn(2000)
    return {
        "sage": (plain, *ALL, "--dtype", "float16", "--location", "disk"),
        "gcn": (columns, *ALL, "--model", "gcn", "--memory", "16KiB"),
        "gat": (columns, *ALL, "--model", "gat", "--heads", 2),
        "mlp": (numbers, *ALL, "--model", "mlp", "--dtype", "int8"),
        "bare": (store(data, "bare"), *ALL),
    }


def database_case(folder):
    tables = shop.shop()
    succeeding(1, ["import", *shop.write(tables, folder)])
    shop.labels(tables).to_csv(labels := folder / "labels.csv", index=False)
    flags = "--entity", "customer", "--target", "active", "--fanout", "4,3"
    return folder / "store", "--labels", labels, *flags


def test_parts_give_the_runs_and_the_answers_of_the_whole_graph(data, store, tmp_path):
    cases = node_cases(data, store) | {"database": database_case(tmp_path)}
    parts = {whole: spread(whole) for whole in {case[0] for case in cases.values()}}
    # Only the first rank's machine has the run and the ids.
    (tmp_path / "ids0.csv").write_text("id\n399\n5\n17\n5\n")
    questions = {name: [["--probabilities"]] for name in cases} | {
        "mlp": [[]],
        "database": [["--at", shop.day(60).date(), "--probabilities"]],
    }
    questions["gat"] += [["--fanout", "2,2", "--probabilities"], ["--embeddings"]]
    for name in ("gcn", "bare"):
        questions[name] += [["--ids", tmp_path / "ids{rank}.csv", "--probabilities"]]

    def train(name, side, graph, size):
        out = tmp_path / f"{name}-{side}{{rank}}"
        return ["train", graph, *cases[name][1:], *EXACT, "--batch-size", size, "--out", out]

    def predict(name, trained, side, graph):
        run, out = tmp_path / f"{name}-{trained}{{rank}}", f"{tmp_path}/{name}-{trained}-{side}"
        return [
            ["predict", run, "--graph", graph, *asked, "--device", "cpu", "--out", f"{out}{i}.npy"]
            for i, asked in enumerate(questions[name])
        ]

    def everything(side, graphs, size):
        runs = [train(name, side, graphs[name], size) for name in cases]
        return runs + [
            each for name in cases for each in predict(name, "whole", side, graphs[name])
        ]

    wholes = {name: case[0] for name, case in cases.items()}
    expected = succeeding(1, *everything("whole", wholes, 96))
    actual = succeeding(RANKS, *everything("parts", {k: parts[v] for k, v in wholes.items()}, 32))
    succeeding(1, *(predict(name, "parts", "whole", wholes[name])[0] for name in cases))

    for name, *results in zip(cases, actual, expected, strict=False):
        ours, theirs = (json.loads(result)["test_metrics"] for result in results)
        assert ours == pytest.approx(theirs, abs=2e-3), name
        runs = [tmp_path / f"{name}-{side}0" for side in ("parts", "whole")]
        ours, theirs = (json.loads((run / "settings.json").read_text()) for run in runs)
        assert {**ours, "settings": None} == {**theirs, "settings": None}, name
        weights = (load_file(run / "model.safetensors") for run in runs)
        torch.testing.assert_close(*weights, rtol=0, atol=2e-4, msg=f"{name}: {{}}".format)
        for number in range(len(questions[name])):
            ours, theirs = (
                np.load(f"{tmp_path}/{name}-whole-{s}{number}.npy") for s in ("parts", "whole")
            )
            np.testing.assert_allclose(ours, theirs, atol=1e-5, err_msg=name)
        ours, theirs = (np.load(f"{tmp_path}/{name}-{s}-whole0.npy") for s in ("parts", "whole"))
        np.testing.assert_allclose(ours, theirs, atol=2e-3, err_msg=name)
    assert not list(tmp_path.glob("*-parts[12]"))


def test_a_feature_that_is_not_finite_is_named_by_the_rank_that_holds_it(data, store):
    data.x[7, 3] = torch.nan
    for ((status, _, error),) in on_ranks(RANKS, commands, ["train", spread(store(data)), *EXACT]):
        assert status == 2 and "column 3 of x is nan for node 7" in error


def test_what_cannot_work_on_parts_is_refused_by_name(cli, train, data, store, tmp_path):
    partition(whole := store(data), parts := tmp_path / "parts", 2)
    train(whole, "--epochs", 1, "--out", run := tmp_path / "run")
    for arguments, message in [
        (["train", parts, "--task", "link"], "--task link needs a whole graph"),
        (["tune", parts], "`stoker tune` needs a whole graph"),
        (["train", parts, "--devices", 3], "--devices is 3, but must be 2 or left out"),
        (["train", parts, "--layout", "chunked"], "left out for a graph in parts"),
        (["train", parts / "part-1"], "is part 1 of 2, but its process is rank 0 of 1"),
        (["predict", run, "--graph", parts / "part-1", "--out", "a.csv"], "is part 1 of 2"),
        (["predict", run, "--devices", 2, "--out", "a.csv"], "unless the graph is in parts"),
    ]:
        status, _, error = cli(*arguments)
        assert status == 2 and message in error
    with pytest.raises(InputError, match="a Predictor needs a whole graph"):
        stoker.Predictor(run, parts)
    shutil.rmtree(parts / "part-0")
    assert "has 1 of its graph's 2 parts" in cli("train", parts)[2]


def test_each_command_starts_a_rank_for_each_part(cli, train, data, store, tmp_path):
    partition(whole := store(data), parts := tmp_path / "parts", 2)
    train(whole, "--epochs", 1, "--out", run := tmp_path / "run")
    record = json.loads((run / "settings.json").read_text())
    record["settings"]["graph"] = str(parts)
    (run / "settings.json").write_text(json.dumps(record))
    for arguments in (
        ["train", parts],
        ["train", "--resume", "--out", run],
        ["predict", run, "--out", tmp_path / "a.csv"],
    ):
        with mock.patch("stoker.training.job.launch.launch", return_value=0) as launch:
            assert cli(*arguments, "--device", "cpu")[0] == 0
        assert launch.call_args.args[0] == 2
