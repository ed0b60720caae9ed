"""Whatever a file holds, the doctor gives a diagnosis or one message, and never a traceback."""

import json
import os
import random
import re

import pytest

from oracles import smi
from stoker.doctor.evidence import Evidence, Job, Machine, Trial
from stoker.doctor.files import read_evidence
from stoker.doctor.overview import overview
from stoker.doctor.rules import diagnose
from stoker.doctor.trace import Trace
from stoker.monitor.history import Readings
from stoker.monitor.readings import Gpu, Host, MigDevice, NvLink, Process, Snapshot
from stoker.monitor.recording import SIGNATURE
from stoker.profiler.summary import Loader, Memory, Profile, Timing
from stoker.report.comparison import compare
from stoker.runtime.errors import InputError

ROUNDS = int(os.environ.get("STOKER_FUZZ_ROUNDS", 100))
TOKEN = re.compile(r'"[^"]*"|[\w.+-]+|\s+|.')
NUMBERS = ["0", "-1", "1e-320", "1e19", "1e39", "1e400", "NaN", "9" * 30, "0.5", "7"]
WORDS = [*NUMBERS, "null", "true", "[]", "{}", '""', '"x"', r'"\ud800"', r'"$\\bad$"', "²", "\0"]
WORDS += ["\x1b", "\n", ",", '"', "<", "&", "[GPU is lost]", "ERR!", "\nNo devices were found\n"]
WORDS += ["\nUnable to determine the device handle for GPU1: Unknown Error\n", "0xFFFFFFFFFFFFFFFF"]

VALUES = {"utilization.gpu": 90, "memory.used": 900, "memory.total": 1000, "clocks.current.sm": 9}
VALUES |= {"clocks_event_reasons.active": 4, "pcie.link.gen.current": 1, "pcie.link.gen.max": 4}
GPU = Gpu(0, "A", values=VALUES, processes=[Process(7, arguments=["a"])], nvlinks=[NvLink(0, True)])
GPU.mig_devices = [MigDevice(0, 1, values={"memory.total": 5})]
SNAPSHOT = Snapshot([GPU], 1.7e9, "host", "ready", "550.1", "12.4", Host({"cpu.cores": 2}))
TIMING = Timing(0, 5, {"loader": 1, "copy": 1, "sync": 1, "launch": 3, "communication": 2}, True)
PROFILE = Profile(TIMING, 5, [1e9, 2e9], {"a": 1}, torch_cuda="12.8", threads=9, starved=0.5)
PROFILE.loader = Loader(workers=2, batches=3, part_seconds={"a": 1}, part_bytes={"a": 1})
PROFILE.memory = Memory(9, 8, 9, 1, {"forward": 8})
RUN = Evidence(Readings.from_snapshots([SNAPSHOT] * 2), [PROFILE], [Trace(TIMING, 200)], job=Job())
CHECK = Evidence(RUN.readings, machine=Machine("2.8", "13.0", trials=[Trial("cuda:0")]))
KINDS = [("user_annotation", "ProfilerStep#1"), ("kernel", "k"), ("gpu_memcpy", "Memcpy HtoD")]
KINDS += [("cuda_runtime", "cudaMemcpy"), ("cpu_op", "a.py(1): f"), ("cpu_op", "aten::item")]
EVENTS = [
    {"ph": "X", "cat": kind, "name": name, "ts": at, "dur": 9, "args": {"bytes": 1, "device": 0}}
    for at, (kind, name) in enumerate(KINDS)
]
ROWS = "2026/01/02 03:04:0{}.000, {}, 2, 90 %, 900 MiB, 0x4, 210 MHz\n"
COLUMNS = "timestamp, index, count, utilization.gpu, memory.used, clocks_event_reasons.active"
SOUND = {
    "log": f"{COLUMNS}, clocks.sm\n" + "".join(ROWS.format(n // 2, n % 2) for n in range(6)),
    "unindexed log": "utilization.gpu, memory.used\n0 %, 900 MiB\n90 %, 5 MiB\n" * 2,
    "query": smi.text(smi.gpus(2), process="python") * 2,
    "xml": smi.xml(smi.gpus(2), process="python") * 2,
    "recording": f"{SIGNATURE}1\ntimestamp,index,utilization.gpu,memory.used\n"
    f"#{json.dumps(SNAPSHOT.to_dict())}\n1700000000,0,9,900\n1700000001,host,,\n",
    "trace": json.dumps({"distributedInfo": {"rank": 1}, "traceEvents": EVENTS}),
    "run": json.dumps({"stoker": {"format": 1, **RUN.to_dict()}}),
    "check": json.dumps({"stoker": {"format": 1, **CHECK.to_dict()}}),
}


def damaged(text, rng):
    tokens = TOKEN.findall(text)
    numbers = [at for at, token in enumerate(tokens) if token[0].isdigit()]
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        match rng.randrange(8):
            case 0:
                tokens[at:] = [""] * (len(tokens) - at)
            case 1:
                tokens[at] = tokens[other]
            case 2:
                tokens[at] = rng.choice(WORDS)
            case 3:
                tokens[at] += "".join(tokens[other : other + 20])
            case 4:
                tokens[rng.choice(numbers)] = rng.choice(WORDS)
            case _:
                tokens[rng.choice(numbers)] = rng.choice(NUMBERS)
    return "".join(tokens)


def examine(path):
    evidence = read_evidence(path)
    shares = [timing.share(stage) for timing in evidence.timings for stage in timing.stages]
    assert all(0 <= share <= 1 for share in shares)
    assert len({gpu.index for gpu in evidence.gpus}) == len(evidence.gpus)
    list(overview(evidence))
    compare(evidence, evidence)
    json.dumps([evidence.to_dict(), [vars(one) for one in diagnose(evidence)]], allow_nan=False)
    return evidence


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", SOUND)
def test_random_damage(saved, kind):
    examine(saved(SOUND[kind]))
    rng, refused = random.Random(0), 0
    for _ in range(ROUNDS):
        try:
            examine(saved(damaged(SOUND[kind], rng)))
        except InputError as error:
            assert str(error).isprintable()
            refused += 1
    assert 0 < refused < ROUNDS


DEEP = "[" * 2000 + "]" * 2000


@pytest.mark.parametrize(
    "text",
    [
        f'{{"stoker": {DEEP}}}',
        f'{{"traceEvents": [{{"args": {DEEP}}}]}}',
        '{"a":' * 100_000,
        DEEP,
        SOUND["recording"] + f"#{DEEP}\n",
    ],
    ids=["run", "trace", "objects", "arrays", "recording"],
)
def test_deep_json_is_refused(cli, saved, text):
    status, _, err = cli("doctor", saved(text))
    assert status == 2 and "nested too deeply" in err


def test_deep_xml_is_read(saved):
    deep = "<a>" * 50_000 + "GPU is lost" + "</a>" * 50_000
    [gpu] = read_evidence(saved(smi.xml(smi.gpus(1)).replace("</gpu>", f"{deep}</gpu>"))).gpus
    assert gpu.values["utilization.gpu"] == 100 and gpu.error.startswith("lost")


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("trace", '"bytes": 1', '"bytes": 1e400', "damaged"),
        ("trace", '"dur": 9', '"dur": 1e308', "damaged"),
        ("run", "[4.0, 4.0]", "[4.0, 1e39]", "damaged"),
        ("run", "[4.0, 4.0]", "[4.0]", "one number for each time"),
        ("run", '"launch": 3', '"launch": -3', "less than no time"),
        (
            "run",
            '"workers": 2',
            '"workers": "2"',
            r"profiles\[0\].loader.workers is not an integer",
        ),
        ("log", "900 MiB", "1e39 MiB", "line 2: .* is not a number"),
        ("log", "timestamp", "timestamp" + ",x" * 2000, "at most 2,000"),
        ("xml", "</gpu>", "</gpu>" + "<gpu/>" * 125_000, "over 250,000 readings"),
    ],
    ids=lambda value: value[:20],
)
def test_what_no_sound_file_holds(saved, kind, old, new, message):
    with pytest.raises(InputError, match=message):
        read_evidence(saved(SOUND[kind].replace(old, new)))
