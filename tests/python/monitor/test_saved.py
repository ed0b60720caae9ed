import json

import pytest

from stoker.monitor.saved import read_readings
from stoker.runtime.errors import InputError

NO_HEADER_COLUMNS = (
    "timestamp,utilization.gpu,utilization.memory,memory.used,memory.free,"
    "temperature.gpu,power.draw"
)

# Each key's value on every GPU. For a list, its length.
CAPTURES = {
    "xml/a100-mig.xml": {
        "utilization.gpu": [None],
        "memory.used": [50],
        "memory.total": [81920],
        "mig.devices": [4],
    },
    "xml/a10g-idle.xml": {
        "utilization.gpu": [0],
        "memory.used": [22],
        "memory.total": [23028],
        "pcie.link.gen.current": [1],
        "pcie.link.width.current": [8],
    },
    "xml/t4.xml": {
        "utilization.gpu": [0],
        "memory.used": [1032],
        "memory.total": [15360],
        "processes": [2],
    },
    "xml/gtx1660ti-driver418.xml": {
        "utilization.gpu": [0],
        "memory.used": [0],
        "memory.total": [5912],
    },
    "xml/rtx4000ada-driver595.xml": {
        "utilization.gpu": [0],
        "memory.used": [3534],
        "memory.total": [20475],
        "processes": [4],
        "power.draw": [8.81],
    },
    "xml/gtx1070-pcie-x1.xml": {
        "utilization.gpu": [100, 98],
        "pcie.link.width.current": [1, 1],
        "pcie.link.width.max": [16, 16],
    },
    "xml/rtx2080ti-idle-power-cap.xml": {"utilization.gpu": [0, 0]},
    "xml/gt730-unsupported.xml": {
        "utilization.gpu": [None],
        "memory.used": [None],
        "processes": [None],
    },
    "xml/h100x8-idle.xml": {
        "utilization.gpu": [0] * 8,
        "memory.used": [1] * 8,
        "memory.total": [81559] * 8,
    },
    "xml/vgpu-licensed.xml": {"vgpu.licensed": [True]},
    "xml/vgpu-unlicensed-simulated.xml": {"vgpu.licensed": [False, None, True, True]},
    "query/rtx4090x8-memory-held.txt": {
        "utilization.gpu": [0, 100, 0, 0, 0, 0, 91, 0],
        "memory.total": [24564] * 8,
        "processes": [1, 1, 1, 1, 1, 0, 1, 1],
    },
    "query/h100x8-power-brake.txt": {"clocks.current.sm": [86] * 8, "clocks.max.sm": [1980] * 8},
    "query/h100-busy.txt": {"utilization.gpu": [100], "power.draw": [629.45]},
    "csv/h100-busy.csv": {"utilization.gpu": [100], "memory.used": [19818], "fan.speed": [None]},
    "query/h200-mig-busy.txt": {"utilization.gpu": [None], "mig.devices": [5], "processes": [3]},
    "csv/h200-mig-busy.csv": {"utilization.gpu": [None], "mig.enabled": [True]},
    "query/titanv-idle.txt": {
        "utilization.gpu": [0],
        "memory.used": [290],
        "memory.total": [12288],
        "temperature.slowdown": [97],
    },
    "csv/rtx2080s-windows.csv": {
        "utilization.gpu": [2],
        "memory.used": [876],
        "memory.total": [8192],
        "clocks_event_reasons.active": [1],
        "pstate": [8],
    },
    "csv/l40s-idle-reads-100.csv": {"utilization.gpu": [100], "memory.used": [0]},
}


@pytest.fixture
def captures(shared):
    return shared / "captures"


@pytest.fixture
def read(tmp_path):
    def read(text, columns=None, encoding="utf-8"):
        (tmp_path / "saved").write_bytes(text.encode(encoding))
        return read_readings(tmp_path / "saved", columns)

    return read


@pytest.mark.parametrize("name", CAPTURES)
def test_each_capture_gives_its_true_values(cli, captures, name):
    status, out, err = cli("gpus", "--from", captures / name, "--json")
    assert (status, err) == (0, "")
    for key, expected in CAPTURES[name].items():
        values = [gpu[key] for gpu in json.loads(out)["gpus"]]
        assert [len(v) if isinstance(v, list) else v for v in values] == expected, key
    assert cli("gpus", "--from", captures / name)[0] == 0


def test_clock_reasons_become_the_drivers_mask(captures):
    def masks(name):
        gpus = read_readings(captures / name).snapshot.gpus
        return [int(gpu.values["clocks_event_reasons.active"]) for gpu in gpus]

    assert [mask & 0xFC for mask in masks("query/h100x8-power-brake.txt")] == [0x88] * 8
    assert sorted(mask & 0x4 for mask in masks("xml/rtx2080ti-idle-power-cap.xml")) == [0, 4]


def test_compute_instances_share_their_gpu_instance(captures):
    [gpu] = read_readings(captures / "query/h200-mig-busy.txt").snapshot.gpus
    used = {id_: device.values["memory.used"] for id_, device in gpu.instances.items()}
    assert used == {2: 16925, 3: 17, 9: 9, 10: 9}
    assert [(p.pid, p.gpu_instance, p.command) for p in gpu.processes][2] == (12267, 2, "gpu_burn")


def test_series(captures):
    repeated = read_readings(captures / "csv/series-repeated-header.csv").of("0")
    assert (len(repeated), repeated.mean("utilization.gpu")) == (40, pytest.approx(94.8, abs=0.05))
    with pytest.raises(InputError, match=r"name its 7 columns.*--columns"):
        read_readings(captures / "csv/series-no-header.csv")
    bare = read_readings(captures / "csv/series-no-header.csv", NO_HEADER_COLUMNS).of("0")
    assert (len(bare), bare.mean("utilization.gpu")) == (1923, pytest.approx(1.43, abs=0.005))
    assert bare.time[1] - bare.time[0] == pytest.approx(5.008, abs=1e-4)


def test_a_truncated_query_says_so(cli, captures):
    _, _, err = cli("gpus", "--from", captures / "query/h100-truncated.txt")
    assert "incomplete" in err and "8 attached" in err


@pytest.mark.parametrize("name", ["default-table.txt", "a100x8-nvlink-status.txt", "dgx1-topo.txt"])
def test_other_output_names_the_command_to_run(cli, captures, name):
    status, _, err = cli("gpus", "--from", captures / "other" / name)
    assert status == 2 and "save `nvidia-smi -q -x" in err


CLEAN = "index, utilization.gpu [%], memory.used [MiB]\n0, 10 %, 5 MiB\n1, [N/A], 7 MiB\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-16"),
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n").rstrip(), "utf-8"),
        (CLEAN.replace(" %,", ",").replace(" MiB\n", "\n"), "utf-8"),
        (CLEAN.replace(", ", ";"), "utf-8"),
        (CLEAN.replace("\n", ",\n"), "utf-8"),
        ("$ nvidia-smi --query-gpu=index,utilization.gpu,memory.used\n\n" + CLEAN * 2, "utf-8"),
    ],
)
def test_a_log_as_people_save_it(read, text, encoding):
    readings = read(text, encoding=encoding)
    assert [gpu.values for gpu in readings.snapshot.gpus] == [
        {"utilization.gpu": 10, "memory.used": 5},
        {"memory.used": 7},
    ]
    assert readings.notes == []


def test_gpus_without_an_index_are_told_apart_by_their_bursts(read):
    rows = [f"2026/01/02 03:04:{s:02}.00{gpu}, {gpu * 30} %" for s in range(5) for gpu in range(3)]
    readings = read("\n".join(rows), "timestamp,utilization.gpu")
    assert [series.mean("utilization.gpu") for series in readings.series.values()] == [0, 30, 60]
    readings = read("utilization.gpu [%]\n0 %\n90 %\n" * 3)
    assert [series.mean("utilization.gpu") for series in readings.series.values()] == [0, 90]


def test_a_query_pasted_from_a_web_page(read, captures):
    text = (captures / "query/titanv-idle.txt").read_text()
    assert read(text.replace(" ", "\xa0")).snapshot == read(text).snapshot


def test_a_looped_query_is_a_series(read):
    xml = "<nvidia_smi_log><gpu><fan_speed>{} %</fan_speed></gpu></nvidia_smi_log>\n"
    assert read(xml.format(10) + xml.format(30)).of("0").mean("fan.speed") == 20


def test_a_cut_row_is_left_out_and_reported(read):
    readings = read(CLEAN + "0, 9")
    assert readings.of("0").mean("utilization.gpu") == 10
    assert "line 4 could not be read" in readings.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("\x7fELF\x02\x01\x01", "not a file that Stoker reads"),
        ("Dear diary\n", "not a file that Stoker reads"),
        ("<nvidia_smi_log><gpu>", "XML is incomplete"),
        (CLEAN + "0, 5 %, 3 GiB\n", r"line 4: in memory.used \[MiB\], '3 GiB'"),
        (CLEAN + "index, power.draw [W], fan.speed [%]\n", "line 4: the columns change"),
        ("timestamp, fan.speed\n01/02/2026 03:04:05, 1\n", "line 2: '01/02/2026 03:04:05' is not"),
        ("# stoker recording, format 2\n", "upgrade Stoker"),
        (
            '<!DOCTYPE a [<!ENTITY e "x">]><nvidia_smi_log>&e;</nvidia_smi_log>',
            "undefined entity",
        ),
    ],
)
def test_bad_files_get_a_clear_message(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
