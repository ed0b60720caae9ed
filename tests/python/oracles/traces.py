"""Builds traces in `torch.profiler`'s format, with times in microseconds."""

import json


def event(category, name, start, duration, **arguments):
    return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 1} | {
        "ts": 1.7e15 + start,
        "dur": duration,
        "args": arguments,
    }


def kernel(start, duration, name="gemm"):
    return event("kernel", name, start, duration, device=0)


def write(path, step, *, period=10_000, steps=4, rank=0):
    """`step(start)` gives the events of the step that begins then."""
    events = []
    for number in range(steps):
        marker = event("user_annotation", f"ProfilerStep#{number}", number * period, period)
        events += [marker, *step(number * period)]
    path.write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events}))
    return path
