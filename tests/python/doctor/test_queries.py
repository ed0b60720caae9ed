"""`nvidia-smi -q` from today's drivers, of chosen GPUs, and of many."""

import cProfile
import json
import pstats
import re

import pytest

from oracles import smi
from stoker.doctor.files import read_evidence
from stoker.doctor.rules import diagnose

FORMS = pytest.mark.parametrize("form", [smi.text, smi.xml])
NOTICE = " [Deprecated; will be removed in CUDA 14.0. Use {} Version instead]"
OLD_NAMES = {
    "Driver Version": "610.57.04" + NOTICE.format("KMD"),
    "CUDA Version": "13.3" + NOTICE.format("CUDA UMD"),
}
NEW_NAMES = {"KMD Version": "610.57.04", "CUDA UMD Version": "13.3"}
POWER = {
    "GPU Power Readings": {
        "Average Power Draw": "296.45 W",
        "GPU Ceiling Power Limit": {
            "Current Power Limit": "300.00 W",
            "Requested Power Limit": "350.00 W",
        },
        "GPU Base Power": {"Current Base Power": "N/A"},
    },
    "Module Power Readings": {"Current Power Limit": "900.00 W"},
}


@FORMS
@pytest.mark.parametrize("top", [OLD_NAMES | NEW_NAMES, OLD_NAMES, NEW_NAMES])
def test_driver_610(cli, saved, form, top):
    path = saved(form(smi.gpus(1, gpu0=POWER), top=top))
    document = json.loads(cli("gpus", "--from", path, "--json")[1])
    assert (document["driver_version"], document["cuda_version"]) == ("610.57.04", "13.3")
    [gpu] = document["gpus"]
    limits = [gpu[name] for name in ("power.draw", "enforced.power.limit", "power.limit")]
    assert limits == [296.45, 300, 350]


def test_thresholds_given_as_margins(shared):
    [gpu] = read_evidence(shared / "captures/query/h100-busy.txt").gpus
    assert (gpu.values["temperature.slowdown"], gpu.values["temperature.shutdown"]) == (87, 93)


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("train\x01.py", "train\N{REPLACEMENT CHARACTER}.py"),
        ("a\x1b[2J", "a\N{REPLACEMENT CHARACTER}[2J"),
        ("a&#27;b", "a\N{REPLACEMENT CHARACTER}b"),
        ("a&lt;b", "a<b"),
        ("sh -c a && b <c", "sh"),
        ("</gpu></nvidia_smi_log>", "</gpu></nvidia_smi_log>"),
    ],
)
def test_no_process_name_loses_an_xml_file(saved, name, program):
    gpus = read_evidence(saved(smi.xml(smi.gpus(2), process=name))).gpus
    assert [[(p.program, p.gpu_memory) for p in gpu.processes] for gpu in gpus] == [
        [(program, 19000)]
    ] * 2


@FORMS
@pytest.mark.parametrize(
    "fields",
    [
        {"GPU Recovery Action": "Reset"},
        {"Clocks": {"SM": "210 MHz"}, "Clocks Event Reasons": {"SW Power Cap": "Active"}},
        {"Utilization": {"GPU": "0 %"}, "FB Memory Usage": {"Total": "900 MiB", "Used": "899 MiB"}},
    ],
)
def test_a_chosen_gpu_goes_by_its_bus_id(cli, saved, tmp_path, form, fields):
    """Its minor number is no guide: on real machines, 3 can be the GPU of index 0."""
    path = saved(form({3: smi.HEALTHY | {"Minor Number": "0"} | fields}, attached=8))
    _, out, _ = cli("doctor", path, "--out", tmp_path / "run.json")
    assert smi.bus_id(3) in out.partition("\n1. ")[2] and "attached" not in out
    assert not re.search(r"(GPU|-i)\s+\d\b", out)
    assert cli("doctor", tmp_path / "run.json")[1] == out
    assert json.loads(cli("gpus", "--from", path, "--json")[1])["gpus"][0]["index"] is None


def test_a_chosen_gpu_in_a_log_goes_by_its_uuid(verdict):
    [finding] = verdict("uuid, pstate\nGPU-d4, [GPU requires reset]\n")["findings"]
    assert "-i GPU-d4`" in finding["fix"]


@FORMS
def test_work_grows_with_the_number_of_gpus(saved, form):
    def calls(count):
        path = saved(form(smi.gpus(count), process="python"))
        with cProfile.Profile() as profile:
            assert diagnose(read_evidence(path)) == []
        return pstats.Stats(profile).total_calls

    calls(1)  # imports and caches
    assert calls(200) < 10.2 * calls(20)
