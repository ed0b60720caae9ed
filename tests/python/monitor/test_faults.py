"""A GPU that is unfit for work has an `error` wherever it is shown, and no other has."""

import json
import re
import subprocess
import sys

import pytest

from oracles import nvml
from stoker.monitor.readings import Gpu, Snapshot
from stoker.monitor.saved import read_readings
from stoker.monitor.screen import Screen

# Those that an old driver has in place of newer ones, and those of MIG, of which one is tried.
UNUSED = re.compile(r"GetIndex|Throttle|Info$|Temperature$|Processes$|MigDevice|InstanceId|MigSam")
CALLS = [
    name
    for name in re.findall(
        r"(nvml\w+)(?:\(nvmlDevice_t device|, \w.*\")", (nvml.HERE / "stand_in.cpp").read_text()
    )
    if name.endswith("ClockInfo") or not UNUSED.search(name)
]


def script_of(faults):
    """A GPU for each of `faults`, and a healthy one last."""
    words = [f"{index}.{word}" for index, fault in enumerate(faults) for word in fault.split()]
    return f"gpus={len(faults) + 1} gpm=1 links=1 virtualization=2 {' '.join(words)}"


def errors_of(faults):
    done = nvml.stoker("gpus", "--json", script=script_of(faults))
    *errors, healthy = [gpu["error"] for gpu in json.loads(done.stdout)["gpus"]]
    assert healthy is None
    return dict(zip(faults, errors, strict=True))


@pytest.mark.parametrize(("status", "words"), [(15, "lost"), (16, "reset"), (999, "unknown error")])
def test_a_fault_from_any_call_is_an_error(status, words):
    assert len(CALLS) > 40
    faults = [f"{call}=!{status}" for call in CALLS]
    faults += [f"handle=!{status}", f"field_errors=186:{status}", f"field_errors=138:{status}"]
    faults += [f"mig=1:10 nvmlDeviceGetGpuInstanceId=!{status}"]
    assert [fault for fault, error in errors_of(faults).items() if words not in str(error)] == []


def test_the_gravest_fault_or_the_drivers_own_verdict_is_named():
    expected = {
        "fan=!999": "failing: an unknown error in the driver "
        "(NVML error 999 from nvmlDeviceGetFanSpeed)",
        "temperature=!999 milliwatts=!16 clock=!999": "requires a reset "
        "(NVML error 16 from nvmlDeviceGetPowerUsage)",
        "handle=!8": "failing: its power cables are not attached properly "
        "(NVML error 8 from nvmlDeviceGetHandleByIndex)",
        "handle=!4": "access denied",
        "recovery=1": "the driver asks for recovery: Reset",
        "recovery=2 fan=!16": "the driver asks for recovery: Reboot",
        "recovery=4": "the driver asks for recovery: Drain and Reset",
        "remap_pending=1": "requires a reset, to remap bad rows of its memory",
        "remap_pending=1 remap_failed=1": "failing: its memory has faults beyond repair",
        "recovery=40": "the driver asks for recovery: Action 40",
    }
    assert errors_of(list(expected)) == expected


def test_bad_memory_is_an_error_even_where_no_details_are_asked_for():
    assert "beyond repair" in nvml.stoker("gpus", script=script_of(["remap_failed=1"])).stdout


def test_what_healthy_gpus_answer_is_no_error():
    healthy = ["fan=!3", "processes=!4", "samples=!6", "nvmlDeviceGetSerial=!14"]
    healthy += ["field_errors=230:2", "wsl=1 util=!999 processes=!999"]
    sick = ["wsl=1 all=!999", "wsl=1 util=!999 fan=!16"]
    assert [fault for fault, error in errors_of(healthy + sick).items() if error] == sick


def test_a_sick_gpu_is_down_until_it_recovers_and_the_history_remembers(tmp_path):
    code = """
import json, pathlib, sys
from stoker.monitor.live import Sampler
from stoker.monitor.prometheus import GpuCollector

def up(sampler):
    [metric] = [m for m in GpuCollector(sampler, None).collect() if m.name == "stoker_gpu_up"]
    return [sample.value for sample in metric.samples]

with Sampler(0.05) as sampler:
    sampler.next()
    before = up(sampler)
    pathlib.Path(sys.argv[1]).touch()
    while sampler.next().gpus[0].error: pass
    print(json.dumps([before, up(sampler), [g.error for g in sampler.readings().snapshot.gpus]]))"""
    cure = tmp_path / "cure"
    script = script_of([f"pstate=!16 pstate@{cure}=0", "recovery=1", "nvmlDeviceGetName=!999"])
    output = subprocess.check_output(
        [sys.executable, "-c", code, cure], env=nvml.environment(script)
    )
    before, after, errors = json.loads(output)
    assert (before, after) == ([0, 0, 0, 1], [1, 0, 0, 1])
    assert errors[0].startswith("earlier in these readings, requires a reset") and not errors[3]


def test_a_fault_just_before_a_recording_ends_is_in_it(tmp_path):
    path, blow = tmp_path / "run.csv", tmp_path / "blow"
    until_noted = f"for _ in $(seq 100); do grep -q 'a reset' {path} && exit; sleep 0.05; done"
    command = [
        "record",
        "--out",
        path,
        "--interval",
        "0.05",
        "--",
        "sh",
        "-c",
        f"touch {blow}; {until_noted}",
    ]
    nvml.stoker(*command, script=f"gpus=2 1.all@{blow}=!16")
    healthy, sick = read_readings(path).snapshot.gpus
    assert healthy.error is None and sick.error.startswith("requires a reset")


def test_a_query_gives_nvidia_smis_excuses():
    script = script_of(["all=!15", "util=!16", "util=!999", "util=!3"])
    done = nvml.stoker(
        "gpus", "--query-gpu=utilization.gpu", "--format=csv,noheader", script=script
    )
    excuses = ["[GPU is lost]", "[GPU requires reset]", "[Unknown Error]", "[N/A]", "97 %"]
    assert done.stdout.splitlines() == excuses


def test_the_screen_shows_the_error_beside_what_is_still_known():
    gpu = Gpu(0, error="requires a reset", values={"temperature.gpu": 61})
    _, values, warning = Screen(colour=False).draw(Snapshot([gpu]), 80)
    assert "61°C" in values and warning == "    ! requires a reset"
