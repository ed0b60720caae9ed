"""Evidence from files, and runs saved as files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stoker.doctor.evidence import Evidence
from stoker.doctor.json_stream import JsonStream
from stoker.doctor.trace import summarise
from stoker.doctor.trace_events import Events
from stoker.monitor.saved import opened, parse_readings
from stoker.monitor.schema import build
from stoker.runtime.atomic import staged_file
from stoker.runtime.errors import InputError

_VERSION = 2  # 1 lacks some keys, and counts validation batches among its steps
_COUNTERS = ("utilization.gpu", "memory.used", "power.draw", "cpu.utilization")


def read_evidence(path: Path, columns: str | None = None) -> Evidence:
    """From a saved run, a `torch.profiler` trace, a recording or nvidia-smi's output."""
    with opened(path) as (head, rest):
        if "".join(head[:200].split())[:2] not in ('{"', "[{", "[[", "{}", "[]"):
            return Evidence(parse_readings(head, rest, columns))
        try:
            return _read_json(JsonStream(head, rest))
        except InputError:
            raise
        except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"this JSON is damaged, or is not a trace from torch.profiler ({error!r:.100})"
            ) from None


def combined(parts: Sequence[Evidence]) -> Evidence | None:
    """The files as one run, unless they clash: two sets of readings, or one rank twice."""
    readings = [part.readings for part in parts if part.readings]
    ranks = [timing.rank for part in parts for timing in part.timings]
    if len(parts) == 1:
        return parts[0]
    if len(set(ranks)) < len(ranks) or (len(readings) > 1 and not all(p.profiles for p in parts)):
        return None
    # The rules take one machine's readings: a sick machine's, if there is one.
    chosen = max(parts, key=lambda p: (any(gpu.error for gpu in p.gpus), p.readings is not None))
    return Evidence(
        chosen.readings,
        [profile for part in parts for profile in part.profiles],
        [trace for part in parts for trace in part.traces],
        job=chosen.job,
    )


def save_run(evidence: Evidence, path: Path) -> None:
    """A Chrome trace, with the evidence under a key that trace viewers ignore."""
    document = {
        "stoker": {"format": _VERSION, **evidence.to_dict()},
        "displayTimeUnit": "ms",
        "traceEvents": list(_chrome_events(evidence)),
    }
    with staged_file(path) as draft:
        draft.write_text(json.dumps(document, allow_nan=False))


def _read_json(stream: JsonStream) -> Evidence:
    events, rank, found = Events(), 0, False
    for key in stream.keys() if stream.peek() == "{" else ["traceEvents"]:
        if key == "traceEvents":
            found = True
            for event in stream.items():
                events.add(event)
            continue
        value = stream.value()
        if key == "distributedInfo":
            rank = build(int, int(value.get("rank", 0)), "its rank")
        elif key == "stoker":
            if value["format"] not in (1, _VERSION):
                raise InputError(f"this run has format {value['format']!r:.20}; upgrade Stoker")
            return Evidence.from_dict(value)
    if not found:
        raise InputError(
            "this JSON has no traceEvents; export a trace with torch.profiler's "
            "export_chrome_trace(), or save a run with `stoker doctor --out run.json -- COMMAND`"
        )
    return Evidence(traces=[summarise(events, rank)])


def _chrome_events(evidence: Evidence) -> Iterator[dict[str, Any]]:
    def label(kind: str, name: str, pid: int, tid: int = 0) -> dict[str, Any]:
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}

    for rank, spans in evidence.spans.items():
        tracks = {track: tid for tid, track in enumerate(dict.fromkeys(s.track for s in spans), 1)}
        yield label("process_name", f"rank {rank}", rank + 1)
        yield from (label("thread_name", track, rank + 1, tid) for track, tid in tracks.items())
        for track, name, start, end in spans:
            times = {"ts": round(start * 1e6), "dur": round(end * 1e6) - round(start * 1e6)}
            yield {
                "ph": "X",
                "cat": track,
                "name": name,
                "pid": rank + 1,
                "tid": tracks[track],
                **times,
            }
    yield label("process_name", "readings", 0)
    series = evidence.readings.to_dict()["series"] if evidence.readings else {}
    for device, columns in series.items():
        for name in filter(columns.__contains__, _COUNTERS):
            for time, value in zip(columns["time"], columns[name], strict=True):
                if time is not None and value is not None:
                    sample = {"ts": round(time * 1e6), "args": {"value": value}}
                    yield {"ph": "C", "name": f"{name} {device}", "pid": 0, **sample}
