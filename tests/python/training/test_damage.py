"""Someone's run or config file gets one message, whatever it holds."""

import json
import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

NESTED = "[" * 2000 + "]" * 2000


@pytest.fixture
def refusals(cli, train, store, data, tmp_path):
    """Damages a copy of a run, and gives what `train --resume` and `predict` then say."""
    train(store(data), "--epochs", 1, "--out", tmp_path / "whole")

    def said(damage, predicts=False):
        run = shutil.copytree(tmp_path / "whole", tmp_path / "run", dirs_exist_ok=True)
        damage(run)
        commands = [["train", "--resume", "--epochs", 2, "--out", run]]
        commands += [] if predicts else [["predict", run, "--out", tmp_path / "p.npy"]]
        outcomes = [cli(*command) for command in commands]
        assert {status for status, _, _ in outcomes} == {2}
        return [err for _, _, err in outcomes]

    return said


def replaced(text, path, value):
    """JSON text in which what is at `path` has become the JSON text `value`."""
    root = {"": json.loads(text)}
    *parents, last = ["", *path]
    part = root
    for key in parents:
        part = part[key]
    part[last] = "@"
    return json.dumps(root[""]).replace('"@"', value)


def in_settings(path, value):
    def damage(run):
        file = run / "settings.json"
        file.write_text(replaced(file.read_text(), path, value))

    return damage


def in_checkpoint(path=("format_version",), value="2", tensors=None):
    def damage(run):
        file = run / "checkpoint.safetensors"
        with safe_open(file, "pt") as opened:
            notes = replaced(opened.metadata()["stoker"], path, value)
        kept = {name: tensor.clone() for name, tensor in load_file(file).items()}
        save_file(kept | (tensors or {}), file, {"stoker": notes})

    return damage


def test_settings_of_the_wrong_kind_or_size(refusals):
    for path, value, message in [
        ((), NESTED, "is damaged"),
        ((), " " * (33 << 20), "larger than 32 MiB"),
        (("format_version",), "true", "is damaged"),
        (("settings", "fanout"), "[" * 900 + "]" * 900, "settings.json"),
        (("settings", "fanout"), str([1] * 10**5), "at most 256 layers"),
        (("settings", "fanout"), f"[4, {10**30}]", "--fanout is"),
        (("settings", "graph"), '"a\\u0000"', "--graph is"),
        (("settings", "root"), '"\\ud800"', "--root is"),
        (("settings", "lr"), "1" + "0" * 400, "--lr is"),
        (("settings", "hidden"), str(2**31 - 1), "different models"),
        (("graph", "num_classes"), str(10**12), "is damaged"),
        (("graph", "num_features"), '"5"', "is damaged"),
        (("graph", "class_names"), '["a"]', "is damaged"),
        (("fingerprint",), "[]", "is damaged"),
        (("scaling",), '{"node": {"columns": [0], "mean": [0], "std": [0]}}', "is damaged"),
        (("scaling",), '{"node": {"columns": [5], "mean": [0], "std": [1]}}', "scales column 5"),
    ]:
        assert all(message in err for err in refusals(in_settings(path, value))), (path, message)


def test_a_link_run_that_disagrees_with_itself(cli, request, tmp_path):
    frozen = request.path.parents[1] / "release/0.1.0"
    run = shutil.copytree(frozen / "link", tmp_path / "run")
    in_settings(("graph", "num_features"), "{}")(run)
    status, _, err = cli("predict", run, "--graph", frozen / "typed.stoker", "--out", run / "a.csv")
    assert status == 2 and "is damaged" in err


def test_a_model_too_large_to_hold_is_never_built(cli, store, data):
    status, _, err = cli("train", store(data), "--hidden", 10**7)
    assert status == 2 and "lower --hidden" in err and "is free" in err


def test_a_checkpoint_of_the_wrong_kind_or_size(refusals):
    def nested_header(run):
        header = len(NESTED).to_bytes(8, "little") + NESTED.encode()
        (run / "checkpoint.safetensors").write_bytes(header)

    for damage in [
        nested_header,
        in_checkpoint((), NESTED),
        in_checkpoint(("epochs",), "[]"),
        in_checkpoint(("epochs", 0, "val_accuracy"), '"high"'),
        in_checkpoint(("epochs", 0, "loss"), "NaN"),
        in_checkpoint(("scaler",), '{"scale": []}'),
        in_checkpoint(tensors={"optimizer/0/step": torch.tensor(-5.0)}),
        in_checkpoint(tensors={"random/cpu": torch.zeros(3, dtype=torch.uint8)}),
    ]:
        assert all("is damaged" in err for err in refusals(damage))
    for name in ("optimizer/0/exp_avg", "optimizer/99/step", "best/convs.0.lin_l.weight"):
        damage = in_checkpoint(tensors={name: torch.zeros(1)})
        assert "different models" in refusals(damage, predicts=True)[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"fanout = {NESTED}", "is not a TOML file"),
        ("a = " + "{a=" * 2000 + "1" + "}" * 2000, "is not a TOML file"),
        ("lr" + ".a" * 990 + " = 1", "give it a plain value"),
        ("lr = [[1]]", "give it a plain value"),
        ("a" + ".a" * 10**5 + " = 1", "larger than 16 KiB"),
        ("seed = 0x" + "f" * 5000, "out of range"),
        (f'memory = "{"9" * 400}"', "--memory is"),
        ('root = "\\u0000"', "--root is"),
    ],
    ids=lambda text: text[:20],
)
def test_a_config_file_of_the_wrong_kind_or_size(cli, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    status, _, err = cli("train", "demo", "--config", tmp_path / "bad.toml")
    assert status == 2 and message in err
