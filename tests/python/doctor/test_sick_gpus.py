"""Saved output that shows a sick GPU or driver is a critical finding, with the right cure."""

import json
import re

import pytest

from oracles import smi
from stoker.doctor.evidence import Evidence
from stoker.doctor.files import combined
from stoker.doctor.rules import diagnose
from stoker.monitor.history import Readings
from stoker.monitor.readings import Gpu, Snapshot
from stoker.monitor.recording import SIGNATURE
from stoker.monitor.saved import read_readings
from stoker.profiler.summary import Profile, Timing

FORMS = pytest.mark.parametrize("form", [smi.text, smi.xml])
HEADER = "index, pstate, utilization.gpu [%], memory.used [MiB]\n"
BOTH = "0, P0, 99 %, 900 MiB\n1, P0, 99 %, 900 MiB\n"
FIRST = "0, P0, 99 %, 900 MiB\n"
LOST = "1, [GPU is lost], [GPU is lost], [GPU is lost]\n"
NO_HANDLE = "Unable to determine the device handle for GPU"
RESET, REBOOT, REPLACE = "--gpu-reset -i 1`", "reboot", "replaced"


def critical(document):
    first = document["findings"][0]
    assert (first["id"], first["severity"]) == ("no-gpu", "critical")
    return first


def sick(path, columns=None):
    return [gpu.label for gpu in read_readings(path, columns).snapshot.gpus if gpu.error]


def by_uuid(rows):
    return "uuid, utilization.gpu [%]\n" + "GPU-a, 99 %\nGPU-b, 99 %\n" * 2 + rows


@pytest.mark.parametrize(
    ("text", "evidence", "fix"),
    [
        (HEADER + FIRST + "1, [GPU requires reset], [GPU requires reset], 0 MiB\n", "reset", RESET),
        (HEADER + BOTH * 9 + (FIRST + LOST) * 9, "from line 21)", "cannot reach a lost GPU"),
        (HEADER + BOTH + FIRST + LOST + BOTH, "from line 5 to line 5", REBOOT),
        (HEADER + FIRST + "1, P0, [Unknown Error], 900 MiB\n", "utilization.gpu reads Un", REBOOT),
        (HEADER + FIRST + "1, ERR!, 0 %, 900 MiB\n", "pstate reads ERR!", REBOOT),
        (HEADER + BOTH * 3 + FIRST * 3, "its readings stop", REBOOT),
        (HEADER + BOTH + f"{NO_HANDLE}1: 0000:11:00.0: Unknown Error\n" + FIRST, "handle", REBOOT),
        (HEADER + FIRST + f"{NO_HANDLE}1: Unknown Error\n", "handle", REBOOT),
        ("index, gpu_recovery_action\n0, None\n1, Reset\n", "recovery_action reads Reset", RESET),
        ("index, gpu_recovery_action\n0, None\n1, Reboot\n", "needs a reboot", "dmesg"),
        ("index, pstate, remapped_rows.failure\n0, P0, No\n1, P0, Yes\n", "memory", REPLACE),
        ("index, pstate, reset_status.reset_required\n0, P0, No\n1, P0, Yes\n", "reset", RESET),
        ("index, count, pstate\n0, 3, P0\n2, 3, P0\n", "3 are attached, but 2 listed", REBOOT),
        (by_uuid("GPU-a, 99 %\n[GPU is lost], [GPU is lost]\n" * 3), "off the bus", REBOOT),
        ("pstate\n" + "pstate\n".join(["P0\nP0\n", "P0\n[GPU requires reset]\n"]), "line 6", RESET),
    ],
)
def test_a_log_of_a_sick_gpu(verdict, saved, text, evidence, fix):
    finding = critical(verdict(text))
    assert finding["evidence"].startswith("GPU 1: ") and evidence in finding["evidence"]
    assert fix in finding["fix"]
    assert sick(saved(text)) == ["1"]


def test_a_sick_row_is_diagnosed_with_or_without_its_columns(verdict, cli, saved):
    row = "0, [GPU requires reset], [GPU requires reset], 0 MiB\n"
    columns = "--columns=index,pstate,utilization.gpu,memory.used"
    assert "--gpu-reset -i 0`" in critical(verdict(row, columns))["fix"]
    document = verdict(row)
    assert "-i INDEX`" in critical(document)["fix"] and "--columns" in document["notes"][0]
    [gpu] = json.loads(cli("gpus", "--from", saved(HEADER + row), "--json")[1])["gpus"]
    assert "reset" in gpu["error"] and gpu["utilization.gpu"] is None


def stamped(*sweeps):
    rows = [
        f"2026/01/02 03:04:{second:02}.00{index}, {index}, 99 %\n"
        for second, indices in enumerate(sweeps)
        for index in indices
    ]
    return "timestamp, index, utilization.gpu [%]\n" + "".join(rows)


def test_a_gpu_whose_rows_stop(saved):
    assert sick(saved(stamped(*[(0, 1, 2)] * 3, *[(0, 2)] * 3))) == ["1"]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + BOTH * 3 + FIRST,  # cut off in the last sweep
        stamped(*[(0, 1, 2)] * 3, (0,)),
        stamped(*[(0,)] * 5, (), (), *[(1,)] * 5),  # one log after another
        HEADER + FIRST + "1, [N/A], [Not Supported], [Insufficient Permissions]\n",
        "index, pstate, gpu_recovery_action, remapped_rows.pending\n0, P0, [N/A], No\n",
        "index, pstate, mig.mode.pending, display_attached\n0, P0, Enabled, Yes\n",
        "index, count, pstate\n3, 8, P0\n",
        smi.text(smi.gpus(1), process="GPU is lost"),
        smi.xml(smi.gpus(1), process="Unknown Error"),
        smi.text(smi.gpus(1, gpu0={"GPU Recovery Action": "N/A"})),
        smi.text(smi.gpus(8)) + smi.text({3: smi.HEALTHY}, attached=8),
    ],
)
def test_what_only_looks_sick_is_quiet(verdict, text):
    assert [found for found in verdict(text)["findings"] if found["severity"] != "info"] == []


@FORMS
@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({"GPU Recovery Action": "Reset"}, RESET),
        ({"GPU Recovery Action": "Drain and Reset"}, RESET),
        ({"GPU Recovery Action": "Reboot"}, "dmesg`, then reboot"),
        ({"GPU Reset Status": {"Reset Required": "Yes"}}, RESET),
        ({"Remapped Rows": {"Pending": "Yes"}}, RESET),
        ({"Remapped Rows": {"Remapping Failure Occurred": "Yes"}}, REPLACE),
        ({"Fan Speed": "Unknown Error"}, "dmesg`, then reboot"),
        ({"Utilization": {"GPU": "GPU requires reset"}}, RESET),
        ({"Fan Speed": "ERR!", "Clocks": {"SM": "GPU is lost"}}, "cannot reach a lost GPU"),
    ],
)
def test_a_query_of_a_sick_gpu(verdict, saved, form, fields, fix):
    text = form(smi.gpus(3, gpu1=fields))
    assert fix in critical(verdict(text))["fix"]
    assert sick(saved(text)) == ["1"]
    assert sick(saved(text + form(smi.gpus(3)))) == ["1"]


@FORMS
def test_fewer_gpus_listed_than_attached(verdict, saved, form):
    text = form(smi.gpus(8, gpu3=None), attached=8)
    assert "8 are attached, but 7 listed" in critical(verdict(text))["evidence"]
    assert sick(saved(text)) == ["?"]


@FORMS
@pytest.mark.parametrize("name", ["3: 0000:13:00.0", "0000:13:00.0", " 0000:13:00.0", "3"])
def test_a_gpu_without_a_handle_keeps_its_place(saved, form, name):
    listed = form(smi.gpus(5, gpu3=None, gpu4={"Fan Speed": "40 %"}), attached=5)
    readings = read_readings(saved(f"{NO_HANDLE}{name}: Unknown Error\n{listed}"))
    assert [gpu.label for gpu in readings.snapshot.gpus] == ["0", "1", "2", "3", "4"]
    assert [gpu.index for gpu in readings.snapshot.gpus if gpu.error] == [3]
    assert readings.of("4").mean("fan.speed") == 40


@FORMS
def test_a_gpu_that_drops_out_of_a_loop_does_not_shift_the_others(saved, form):
    fan = {"Fan Speed": "40 %"}
    text = form(smi.gpus(3, gpu2=fan)) + form(smi.gpus(3, gpu1=None, gpu2=fan))
    assert sick(saved(text)) == ["1"]
    assert read_readings(saved(text)).of("2").known("fan.speed").tolist() == [40, 40]


@FORMS
@pytest.mark.parametrize("marker", ["NVIDIA H1", "20000 Mi", "python"])
def test_a_file_that_is_cut_off_has_lost_no_gpu(verdict, form, marker):
    text = form(smi.gpus(6), attached=8, process="python3")
    document = verdict(text[: text.rindex(marker) + len(marker)])
    assert document["findings"] == [] and "incomplete" in document["notes"][0]


@pytest.mark.parametrize("name", ["query/rtx4090x8-memory-held.txt", "xml/h100x8-idle.xml"])
def test_a_real_machine_less_one_gpu(verdict, shared, name):
    text = (shared / "captures" / name).read_text()
    starts = [match.start() for match in re.finditer(r"^GPU 0|<gpu id", text, re.MULTILINE)]
    assert "but 7 listed" in critical(verdict(text[: starts[2]] + text[starts[3] :]))["evidence"]


@pytest.mark.parametrize("before", ["", "$ nvidia-smi -q\n", HEADER + BOTH, smi.xml(smi.gpus(1))])
@pytest.mark.parametrize(
    ("message", "id_", "fix"),
    [
        ("No devices were found", "no-gpu", "dmesg"),
        ("Failed to initialize NVML: Unknown Error", "no-gpu", "docker restart"),
        ("Failed to initialize NVML: Insufficient Permissions", "no-gpu", "/dev/nvidia"),
        ("Failed to initialize NVML: Driver Not Loaded", "no-gpu", "ubuntu-drivers"),
        ("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.", "no-gpu", "Install"),
        ("Failed to initialize NVML: Driver/library version mismatch", "driver-mismatch", REBOOT),
        (f"{NO_HANDLE} 0000:65:00.0: GPU is lost.  Reboot the system", "no-gpu", "lost GPU"),
    ],
)
def test_nvidia_smis_own_error_is_a_diagnosis(verdict, before, message, id_, fix):
    [finding] = verdict(f"{before}{message}\n")["findings"]
    assert (finding["id"], finding["severity"]) == (id_, "critical") and fix in finding["fix"]


def test_an_error_copied_from_a_terminal(verdict):
    text = "$ nvidia-smi\nFailed to initialize NVML: Unknown Error\n$ echo $?\n255\n"
    assert "docker restart" in critical(verdict(text))["fix"]


@pytest.mark.parametrize("reading", [HEADER + BOTH, smi.text(smi.gpus(2)), smi.xml(smi.gpus(2))])
@pytest.mark.parametrize("message", ["No devices were found", "Failed to initialize NVML: Timeout"])
def test_an_outage_that_has_passed(verdict, reading, message):
    finding = critical(verdict(f"{reading}{message}\n{reading}"))
    assert finding["evidence"].startswith("GPUs 0 and 1: earlier in these readings, the ")


@pytest.mark.parametrize("stamp", ["Sun Mar  1 10:{:02}:{:02} UTC 2026\n", "10:{:02}:{:02}, "])
@pytest.mark.parametrize("message", [f"{NO_HANDLE}0: Unknown Error", "Failed to initialize NVML"])
def test_an_error_among_the_times_that_a_script_adds(verdict, stamp, message):
    lines = [FIRST] * 300 + [f"{message}\n"] * 3
    header = HEADER if stamp.endswith("\n") else f"time, {HEADER}"
    text = "".join(stamp.format(*divmod(second, 60)) + line for second, line in enumerate(lines))
    critical(verdict(header + text))


@pytest.mark.parametrize(
    ("action", "fix"), [("Reset", RESET), ("Drain P2P", RESET), ("Reboot", "dmesg`, then reboot")]
)
def test_the_cure_for_a_live_drivers_verdict(action, fix):
    snapshot = Snapshot([Gpu(1, error=f"the driver asks for recovery: {action}")])
    [finding] = diagnose(Evidence(Readings(snapshot, {})))
    assert fix in finding.fix


def test_the_default_table_under_a_lost_gpu(verdict):
    document = verdict(f"{NO_HANDLE}2: 0000:12:00.0: Unknown Error\n| NVIDIA-SMI 610.88   |\n")
    assert critical(document)["evidence"].startswith("GPU 2: lost")


def test_a_recording_keeps_an_error_that_has_passed(saved):
    lines = [f"{SIGNATURE}1", "timestamp,index,utilization.gpu"]
    for errors in (["lost", "not responding"], [None, None]):
        snapshot = Snapshot([Gpu(index, error=error) for index, error in enumerate(errors)])
        lines += [f"#{json.dumps(snapshot.to_dict(), separators=(',', ':'))}", "1700000000,0,99"]
    assert sick(saved("\n".join(lines) + "\n")) == ["0"]


def test_the_sick_machine_of_several_is_the_one_judged():
    def run(rank, error):
        readings = Readings(Snapshot([Gpu(0, error=error)]), {})
        return Evidence(readings, [Profile(Timing(rank, 1, {"forward": 1}))])

    assert [found.id for found in diagnose(combined([run(0, None), run(1, "lost")]))] == ["no-gpu"]


@pytest.mark.parametrize(
    ("row", "severity", "words"),
    [
        ("100, 210, 1980, 0x4, 99", "critical", r"power cap.*210 of 1980 MHz.*limit of 100 W.*-pl"),
        ("100, 900, 1980, 0x4, 99", "warning", "power cap"),
        ("100, 210, 1980, [N/A], 99", "critical", "power cap"),
        ("[N/A], 210, 1980, 0x4, 99", "critical", "power cap"),
        ("100, 210, 1980, 0x2, 50", "critical", "clock setting.*-rgc"),
        ("100, 210, [N/A], 0x4, 99", "warning", "power cap"),
        ("100, 1200, [N/A], 0x4, 99", None, ""),
        ("100, 1755, 1980, 0x4, 99", None, ""),
        ("100, 210, 1980, 0x0, 50", None, ""),
        ("0, 210, 1980, 0x4, 20", None, ""),
    ],
)
def test_a_power_cap_is_a_cause_only_far_below_full_clocks(verdict, row, severity, words):
    header = "utilization.gpu, clocks.sm, clocks.max.sm, clocks_event_reasons.active, power.draw"
    findings = verdict(f"{header}, power.limit\n{row}, 100\n")["findings"]
    expected = [("clock-throttled", severity)] if severity else []
    assert [(found["id"], found["severity"]) for found in findings] == expected
    assert all(re.search(words, f"{found['evidence']} {found['fix']}") for found in findings)


@pytest.mark.parametrize(
    ("clock", "limit", "severities"),
    [(735, 70, []), (735, 60, ["warning"]), (300, 70, ["critical"])],
)
def test_a_small_card_at_its_default_limit_is_as_built(verdict, clock, limit, severities):
    header = "utilization.gpu, clocks.sm, clocks.max.sm, power.draw, power.limit"
    text = f"{header}, power.default_limit\n100, {clock}, 1590, {limit}, {limit}, 70\n"
    assert [found["severity"] for found in verdict(text)["findings"]] == severities


@FORMS
def test_a_power_cap_in_a_query(verdict, form):
    capped = {"Clocks": {"SM": "210 MHz"}, "Clocks Event Reasons": {"SW Power Cap": "Active"}}
    [finding] = verdict(form(smi.gpus(2, gpu1=capped)))["findings"]
    assert "GPU 1 runs at 210 of 1980 MHz" in finding["evidence"]
