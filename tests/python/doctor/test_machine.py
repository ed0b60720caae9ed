import json

import torch

from oracles import nvml
from stoker.doctor.trial import try_device


def test_the_machine_is_checked(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    script = "gpus=2 links=12 1.links_down=2 virtualization=2 0.licensed=1"
    document = json.loads(nvml.stoker("doctor", "--json", script=script).stdout)
    ids = [finding["id"] for finding in document["findings"]]
    assert ids[:2] == ["vgpu-unlicensed", "not-on-gpu"] and "nvlink-degraded" in ids
    checks = document["checks"]
    assert checks["Driver"] == "580.65.06, for CUDA up to 13.0"
    assert checks["torch"].startswith(torch.__version__)
    assert checks["GPU 1"].endswith("PCIe gen 4 x16, 10 of 12 NVLinks, unlicensed")
    assert checks["Peer access"] == "1 of 1 pairs; 1 over NVLink"


def test_a_trial_learns_and_is_timed():
    trial = try_device(torch.device("cpu"), seconds=0.01)
    assert trial.error is None and trial.teraflops > 0


def test_a_device_that_computes_wrongly_fails_its_trial(monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "relu", lambda x, inplace: x * float("nan"))
    assert "did not learn" in try_device(torch.device("cpu"), seconds=0.01).error
