"""What a user's command was given stays out of files that get passed around."""

import json

import pytest

import stoker
from oracles import smi
from stoker.doctor.evidence import Evidence
from stoker.doctor.files import save_run
from stoker.profiler.failure import failure_of
from stoker.profiler.summary import Profile

SECRET = "hunter2"
NO_MEMORY = "CUDA out of memory. Tried to allocate 9.00 GiB."


@pytest.mark.parametrize("form", [smi.text, smi.xml])
@pytest.mark.parametrize("title", [f"train.py --token={SECRET}", f"train.py login {SECRET}"])
def test_a_title_in_saved_output(cli, saved, tmp_path, form, title):
    path = saved(form(smi.gpus(1), process=title))
    assert cli("doctor", path, "--out", tmp_path / "run.json")[0] == 0
    shown = [(tmp_path / "run.json").read_text(), cli("gpus", "--from", path, "--json")[1]]
    assert all("train.py" in text and SECRET not in text for text in shown)


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (ValueError(f"bad arguments: --token={SECRET}"), "ValueError"),
        (FileNotFoundError(2, "No such file", SECRET), "FileNotFoundError"),
        (SyntaxError("invalid", ("a.py", 1, 1, f"token = {SECRET}'")), "SyntaxError"),
        (RuntimeError(f"{SECRET}: {NO_MEMORY} {SECRET}"), f"RuntimeError: {NO_MEMORY}"),
    ],
)
def test_only_the_kind_of_a_crash_is_kept(error, kept):
    assert failure_of(error) == kept


def test_a_crash_inside_a_profile(tmp_path):
    with pytest.raises(KeyError), stoker.profile() as run:
        raise KeyError(SECRET)
    run.save(tmp_path / "run.json")
    text = (tmp_path / "run.json").read_text()
    assert json.loads(text)["stoker"]["profiles"][0]["error"] == "KeyError" and SECRET not in text


@pytest.mark.parametrize("out", ["new.json", "new.html"])
def test_an_older_run_does_not_pass_its_secrets_on(cli, saved, tmp_path, out):
    old = tmp_path / "old.json"
    cli("doctor", saved(smi.xml(smi.gpus(1), process="train.py")), "--out", old)
    document = json.loads(old.read_text().replace("train.py", f"train.py --token={SECRET}"))
    save_run(Evidence(profiles=[Profile(error=f"RuntimeError: {SECRET}. {NO_MEMORY}")]), old)
    document["stoker"]["profiles"] = json.loads(old.read_text())["stoker"]["profiles"]
    old.write_text(json.dumps(document))
    _, shown, _ = cli("doctor", old, "--out", tmp_path / out)
    written = (tmp_path / out).read_text()
    assert "9.00 GiB" in written and "train.py" in written and SECRET not in shown + written


def test_a_report_never_replaces_a_file_of_the_command(cli, tmp_path):
    (config := tmp_path / "train.json").write_text("{}")
    status, _, err = cli("doctor", "--out", config, "--", "true", f"--config={config}")
    assert status == 2 and "also an input" in err and config.read_text() == "{}"
