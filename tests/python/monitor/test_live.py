"""The live path, from the stand-in driver to `stoker gpus --json`."""

import getpass
import json
import os
import subprocess
import sys
from statistics import fmean

import pytest

from oracles import nvml

pytestmark = pytest.mark.alone


def read(script="", *arguments, old=False):
    done = nvml.stoker("gpus", "--json", *arguments, script=script, old=old)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["gpus"]


def python(code, script):
    return subprocess.check_output([sys.executable, "-c", code], env=nvml.environment(script))


def test_one_gpu_has_every_field():
    [gpu] = read("gpm=1 reasons=0x4 links=2 link_errors=5")
    expected = {
        "index": 0,
        "name": "NVIDIA A100-SXM4-80GB",
        "uuid": "GPU-0",
        "pci.bus_id": "00000000:0A:00.0",
        "utilization.gpu": 97,
        "utilization.memory": 40,
        "utilization.enc": 3,
        "utilization.dec": 4,
        "memory.total": 81920,
        "memory.reserved": 869,
        "memory.used": 20000,
        "memory.free": 61051,
        "temperature.gpu": 61,
        "temperature.memory": 70,
        "temperature.slowdown": 89,
        "temperature.shutdown": 92,
        "fan.speed": None,
        "power.draw": 310.25,
        "power.limit": 500,
        "enforced.power.limit": 400,
        "power.draw.instant": 325.68,
        "power.draw.average": None,
        "power.default_limit": 450,
        "power.min_limit": 100,
        "power.max_limit": 550,
        "pstate": 0,
        "clocks.current.video": 1275,
        "clocks.current.sm": 1395,
        "clocks.current.memory": 1593,
        "clocks.max.sm": 1410,
        "clocks_event_reasons.active": 4,
        "pcie.link.gen.current": 4,
        "pcie.link.width.max": 16,
        "pcie.tx": 250,
        "pcie.rx": 6000,
        "activity.graphics": 10,
        "activity.sm": 20,
        "activity.occupancy": 30,
        "activity.tensor": 50,
        "activity.dram": 100,
        "nvlink.active": 2,
        "nvlink.errors": 5,
        "serial": "03240000000",
        "compute_cap": "8.0",
        "vbios_version": "92.00.36.00.01",
        "pci.domain": "0x0000",
        "pci.bus": "0x0A",
        "pci.device_id": "0x20B210DE",
        "pci.sub_device_id": "0x146310DE",
        "compute_mode": "Exclusive_Process",
        "persistence_mode": "Enabled",
        "display_active": "Disabled",
        "ecc.mode.current": "Enabled",
        "ecc.mode.pending": "Disabled",
        "mig.mode.pending": "Disabled",
        "gpu_recovery_action": "None",
        "ecc.errors.corrected.volatile.total": 30,
        "ecc.errors.uncorrected.volatile.total": 0,
        "ecc.errors.corrected.aggregate.total": 500,
        "ecc.errors.uncorrected.aggregate.total": 6,
        "remapped_rows.correctable": 2,
        "remapped_rows.uncorrectable": 1,
        "remapped_rows.pending": "No",
        "remapped_rows.failure": "No",
        "pcie.replays": 7,
        "energy.consumed": 123_456_789_012,
        "error": None,
        "vgpu.licensed": None,
        "processes": [],
    }
    assert {key: gpu[key] for key in expected} == expected
    link = gpu["nvlinks"][1]
    assert (link["active"], link["speed"], link["errors"]) == (True, 25000, 5)
    assert (link["tx"], link["rx"]) == pytest.approx((1000, 2000), rel=0.2)


def test_newer_gpus_give_thresholds_and_link_errors_in_newer_fields():
    """The margins are those that an H100 prints: -2 and -8 from its limit of 87 degrees."""
    without_old_call = "1.nvmlDeviceGetTemperatureThreshold=!3 1.capability=100"
    hopper, blackwell = read(f"gpus=2 links=2 link_errors=5 0.capability=90 {without_old_call}")
    keys = ("compute_cap", "temperature.slowdown", "temperature.shutdown", "nvlink.errors")
    assert [hopper[key] for key in keys] == ["9.0", 89, 92, 5]
    assert [blackwell[key] for key in keys] == ["10.0", 89, 95, 5]


def test_eight_gpus_keep_their_own_values_and_peers():
    gpus = read("gpus=8 0.links=2 1.links=2 " + " ".join(f"{i}.util={i * 10}" for i in range(8)))
    assert [gpu["utilization.gpu"] for gpu in gpus] == list(range(0, 80, 10))
    peers = {peer["index"]: (peer["path"], peer["access"]) for peer in gpus[0]["peers"]}
    assert (peers[1], peers[2], peers[7]) == (("NVLink", True), ("PXB", True), ("SYS", False))


def test_gpus_are_selected_by_index_uuid_or_bus_id():
    chosen = read("gpus=8", "--id", "5,GPU-2,00000000:0a:00.0")
    assert [gpu["index"] for gpu in chosen] == [5, 2, 0]
    refused = nvml.stoker("gpus", "--id", "2", script="gpus=2")
    assert refused.returncode == 2 and "no GPU '2'; the indices are 0, 1" in refused.stderr


def test_each_mig_instance_stands_alone():
    [gpu] = read("gpm=1 mig=1:9000,-1:0,5:12 processes=4000001:8900:1")
    assert gpu["mig.enabled"] and gpu["utilization.gpu"] is None
    keys = ("index", "gpu_instance", "profile", "memory.used", "activity.sm")
    assert [[device[key] for key in keys] for device in gpu["mig.devices"]] == [
        [0, 1, "1g.20gb", 9000, 19],
        [2, 5, "1g.20gb", 12, 15],
    ]
    assert [(p["pid"], p["gpu_instance"]) for p in gpu["processes"]] == [(4000001, 1)]


@pytest.mark.parametrize("fault", ["1.all=!15", "1.handle=!15"])
def test_a_lost_gpu_is_unknown_and_hides_no_other(fault):
    first, lost, last = read(f"gpus=3 {fault}")
    assert "lost" in lost["error"]
    assert lost["utilization.gpu"] is lost["memory.total"] is lost["processes"] is None
    assert first["utilization.gpu"] == last["utilization.gpu"] == 97


def test_a_call_that_hangs_costs_only_its_own_gpu():
    healthy, hung = read("gpus=2 1.temperature=hang")
    assert "not responding" in hung["error"] and hung["utilization.gpu"] is None
    assert healthy["utilization.gpu"] == 97


def test_a_driver_that_hangs_at_start_does_not_hold_the_caller():
    code = "from stoker.monitor.live import Sampler\nwith Sampler() as s: print(s.poll(0.1))"
    assert python(code, "init=hang") == b"None\n"


def test_an_old_driver_falls_back_to_old_symbols():
    [gpu] = read("reasons=0x80 processes=4000001:100,4000002:200", old=True)
    assert (gpu["utilization.gpu"], gpu["temperature.gpu"]) == (97, 61)
    assert gpu["clocks_event_reasons.active"] == 0x80
    assert (gpu["memory.used"], gpu["memory.reserved"]) == (20869, None)
    assert gpu["pci.bus_id"] is gpu["pcie.tx"] is gpu["mig.enabled"] is None
    assert [process["gpu_memory_usage"] for process in gpu["processes"]] == [100, 200]


@pytest.mark.parametrize(
    ("driver", "size"),
    [("535.43.02", 32), ("535.86.05", 32), ("535.86.10", 32), ("535.104.05", 24)],
)
def test_process_records_of_each_size(driver, size):
    expected = [(4000000 + i, i) for i in range(70)]  # more than the first buffer holds
    listed = ",".join(f"{pid}:{mebibytes}" for pid, mebibytes in expected)
    [gpu] = read(f"driver={driver} record_bytes={size} processes={listed}")
    assert [(p["pid"], p["gpu_memory_usage"]) for p in gpu["processes"]] == expected


def test_a_host_pid_keeps_its_row():
    pid = os.getpid()
    [gpu] = read(f"processes={pid}:300,4000001:-1 graphics={pid}:300", "--arguments")
    ours, foreign = gpu["processes"]
    assert (ours["username"], ours["gpu_memory_usage"]) == (getpass.getuser(), 300)
    assert ours["full_command"] == sys.orig_argv
    assert ours["cpu_memory_usage"] > 1 << 20 and ours["cpu_percent"] >= 0
    assert foreign == dict.fromkeys(foreign) | {"pid": 4000001}


def test_a_name_that_is_not_utf8():
    [gpu] = read("name=" + os.fsdecode(b"RTX\xf8\x95") + " util=!3 processes=!3 graphics=!3")
    assert gpu["name"] == "RTX\ufffd\ufffd"
    assert gpu["utilization.gpu"] is gpu["processes"] is None


def test_only_a_vgpu_can_be_unlicensed():
    gpus = read("gpus=3 0.virtualization=2 1.virtualization=2 1.licensed=1")
    assert [gpu["vgpu.licensed"] for gpu in gpus] == [False, True, None]


def test_a_load_on_every_other_second_reads_half():
    """Polled every two seconds, the instant figure would always be 0 or always 100."""
    code = """
from stoker.monitor.live import Sampler
with Sampler(2) as sampler:
    print([[gpu.values["utilization.gpu"] for gpu in sampler.next().gpus] for _ in range(2)])"""
    buffered, instant = zip(
        *json.loads(python(code, "gpus=2 util=alternate 1.samples=!6")), strict=True
    )
    assert fmean(buffered) == pytest.approx(50, abs=6)
    assert set(instant) <= {0, 100}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("init=!9", "no NVIDIA driver is loaded. Install one"),
        ("init=!18", "sudo reboot"),
        ("init=!17", "refuses this process access"),
        ("init=!999", "docker restart"),
        ("gpus=0", "finds no GPU"),
    ],
)
def test_without_a_driver_the_message_says_what_to_do(script, message):
    done = nvml.stoker("gpus", script=script)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr


def test_nothing_heavy_is_imported():
    code = """
import sys, stoker, stoker.cli
assert stoker.gpus()["gpus"][0]["utilization.gpu"] == 97
try: stoker.cli.main(["gpus"])
except SystemExit: print(sorted({"torch", "numpy", "rich", "psutil"} & sys.modules.keys()))"""
    assert python(code, "").splitlines()[-1] == b"[]"
