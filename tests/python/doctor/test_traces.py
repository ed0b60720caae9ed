import gzip
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oracles.traces import event, kernel, write
from stoker.doctor import json_stream
from stoker.doctor.files import combined, read_evidence
from stoker.doctor.intervals import Intervals
from stoker.doctor.rules import diagnose

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def findings(*paths):
    evidence = combined([read_evidence(path) for path in paths])
    return {finding.id: finding for finding in diagnose(evidence)}


def loader_step(hidden):
    return lambda t: [event("user_annotation", LOADER, t, 4000), kernel(t + 4000 - hidden, 6000)]


def copy_step(hidden):
    name = "Memcpy HtoD (Pageable -> Device)"
    return lambda t: [
        event("gpu_memcpy", name, t, 4000, device=0, bytes=40_000_000),
        kernel(t + 4000 - hidden, 6000),
    ]


def reduce_step(hidden):
    return lambda t: [kernel(t, 6000), kernel(t + 6000 - hidden, 4000, "ncclDevKernel_AllReduce")]


def sync_step(hidden):
    def step(t):
        for start in range(t, t + 10_000, 1000):
            yield kernel(start, 600 + hidden // 12)
            yield event("cuda_runtime", "cudaStreamSynchronize", start + 50, 560 + hidden // 12)
            yield event("python_function", "train.py(12): log", start + 10, 960)
            yield event("python_function", "torch/_tensor.py(9): __format__", start + 20, 940)
        yield event("python_function", "train.py(30): main", t, 10_000)

    return step


def launch_step(hidden):
    return lambda t: [kernel(start, 15 + hidden // 600) for start in range(t, t + 10_000, 25)]


@pytest.mark.parametrize(
    ("step", "id_", "text"),
    [
        (loader_step, "input-bound", "Multiply the DataLoader's `num_workers` by 3"),
        (copy_step, "transfer-bound", "40.0 MB a step, 100% of it in pageable memory"),
        (reduce_step, "communication-bound", "4.0 ms of each 10.0 ms"),
        (sync_step, "sync-bound", "10 times a step, and"),
        (launch_step, "launch-bound", "400 times a step, and the median one takes 15 µs"),
    ],
)
def test_a_cost_counts_only_while_no_kernel_hides_it(tmp_path, step, id_, text):
    [finding] = findings(write(tmp_path / "exposed.json", step(0))).values()
    assert (finding.id, finding.share) == (id_, pytest.approx(0.4, abs=0.015))
    assert text in finding.evidence + finding.fix
    assert findings(write(tmp_path / "hidden.json", step(3600))) == {}


def test_a_sync_is_traced_to_the_users_innermost_line(tmp_path):
    evidence = findings(write(tmp_path / "trace.json", sync_step(0)))["sync-bound"].evidence
    assert evidence.endswith("They come from train.py(12): log.")


def test_the_rank_that_waits_least_is_the_straggler(tmp_path):
    def slow(t):
        return [kernel(t, 9500), kernel(t + 9500, 500, "ncclKernel")]

    ranks = [
        write(tmp_path / f"{r}.json", slow if r == 2 else reduce_step(0), rank=r) for r in range(3)
    ]
    [finding] = findings(*ranks).values()
    assert (finding.id, finding.share) == ("straggler", pytest.approx(0.35))
    assert "rank 2" in finding.evidence
    assert list(findings(*ranks[:2])) == ["communication-bound"]


def test_annotations_on_the_gpu_are_not_work(tmp_path):
    def step(t):
        idle = [
            event(kind, "x", t, 10_000, device=0) for kind in ("cuda_sync", "gpu_user_annotation")
        ]
        return [kernel(t, 1000), *idle]

    [finding] = findings(write(tmp_path / "trace.json", step)).values()
    assert finding.id == "low-utilization" and "4,000 of 40,000 µs" in finding.evidence


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            b'{"traceEvents": [{"ph": "X", "ts": 1}, {"ph"',
            "damaged or incomplete near character 39",
        ),
        (b'{"name": "package"}', "has no traceEvents"),
        (b'{"traceEvents": [1, 2]}', "not a trace from torch.profiler"),
        (b'{"traceEvents": [{"ph": "X", "cat": "v8", "ts": 1}]}', "not one from torch.profiler"),
        (b'{"traceEvents": [{"ph": "X", "cat": "kernel", "ts": "soon"}]}', "damaged"),
        (b'{"traceEvents": [{"ph": "X", "cat": "kernel", "ts": 1, "dur": 1e999}]}', "damaged"),
        (b'{"stoker": {"format": 99}}', "upgrade Stoker"),
        (b'{"stoker": {"format": 1}}', "damaged"),
        (gzip.compress(b'{"traceEvents": []}')[:-9], "damaged or incomplete"),
        (b"\x89PNG\r\n\x1a\n", "not a file that Stoker reads"),
    ],
)
def test_a_damaged_or_foreign_file_gets_a_clear_message(cli, tmp_path, content, message):
    path = tmp_path / ("trace.json.gz" if content.startswith(b"\x1f") else "trace.json")
    path.write_bytes(content)
    status, out, err = cli("doctor", path)
    assert (status, out) == (2, "") and message in err and path.name in err


json_values = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@settings(max_examples=40)
@given(st.lists(json_values, max_size=4), st.integers(1, 9), st.sampled_from([None, 2]))
def test_a_stream_gives_the_same_values_wherever_it_is_cut(values, chunk, indent):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_CHUNK_CHARACTERS", chunk)
        stream = json_stream.JsonStream("", io.StringIO(json.dumps(values, indent=indent)))
        assert list(stream.items()) == values


pairs = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=8)


@given(pairs, pairs)
def test_intervals_agree_with_sets(first, second):
    a, b = (Intervals(*np.reshape(pairs, (-1, 2)).T) for pairs in (first, second))
    x, y = ({t for start, end in pairs for t in range(start, end)} for pairs in (first, second))
    assert [(a | b).length, (a - b).length] == [len(x | y), len(x - y)]
