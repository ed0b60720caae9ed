"""The GPU's side of the timeline, on a simulated stream that the host runs ahead of."""

import pytest

from stoker.profiler import timeline as module
from stoker.profiler.timeline import Timeline


class Stream:
    def __init__(self):
        self.host = self.free_at = 0.0
        self.waits = self.alive = 0

    def launch(self, seconds):
        self.free_at = max(self.free_at, self.host) + seconds

    def mark(self):
        self.alive += 1
        return Event(self, max(self.free_at, self.host))

    def release(self, _):
        self.alive -= 1


class Event:
    def __init__(self, stream, at):
        self.stream, self.at = stream, at

    def query(self):
        return self.at <= self.stream.host

    def synchronize(self):
        self.stream.waits += 1
        self.stream.host = max(self.stream.host, self.at)

    def elapsed_time(self, end):
        assert self.query() and end.query()
        return 1000 * (end.at - self.at)


@pytest.mark.parametrize(("kernels", "exposed"), [(1, 7), (6, 2), (10, 0)])
def test_a_wait_counts_only_while_the_gpu_is_idle(monkeypatch, kernels, exposed):
    stream = Stream()
    monkeypatch.setattr(module, "perf_counter", lambda: stream.host)
    timeline = Timeline()
    timeline.gpu_clock = stream
    for _ in range(1000):
        timeline.switch("loader")
        stream.host += 8
        timeline.switch("forward")
        start = timeline.open_scope("layers")
        stream.launch(kernels)
        timeline.close_scope("layers", start)
        timeline.switch("other")
        timeline.end_step()
    assert stream.waits == 0
    timeline.finish(keep_rest=False)

    gpu, host = timeline.totals.best(), timeline.totals.host
    assert gpu.on_gpu and gpu.steps == 1000 and stream.alive == 1
    assert gpu.stages["loader"] / 1000 == pytest.approx(exposed, abs=0.01)
    assert gpu.stages["forward"] == timeline.gpu_scopes["layers"] == 1000 * kernels
    assert (host.stages["loader"], host.stages["forward"]) == (8000, 0)


def test_a_loop_without_steps_takes_bounded_memory():
    timeline = Timeline()
    for _ in range(150_000):
        timeline.switch("forward")
    assert len(timeline.spans) == 100_000 and len(timeline._step) <= 2000
