"""The GPU's side of the timeline, on a simulated stream that the host runs ahead of."""

import pytest
import torch

from stoker.profiler import timeline as module
from stoker.profiler.cuda import CudaClock
from stoker.profiler.timeline import Timeline

pytestmark = pytest.mark.alone


class Stream:
    def __init__(self):
        self.host = self.free_at = 0.0
        self.waits = self.alive = 0
        self.capturing = False

    def sleep(self, seconds):
        self.waits += 1
        self.host += seconds

    def paused(self):
        return self.capturing

    def launch(self, seconds):
        self.free_at = max(self.free_at, self.host) + seconds

    def mark(self):
        if self.capturing:
            return None
        self.alive += 1
        return Event(self, max(self.free_at, self.host))

    def release(self, _):
        self.alive -= 1


class Event:
    def __init__(self, stream, at):
        self.stream, self.at = stream, at

    def query(self):
        assert not self.stream.capturing
        return self.at <= self.stream.host

    def elapsed_time(self, end):
        assert self.query() and end.query()
        return 1000 * (end.at - self.at)


@pytest.fixture
def stream(monkeypatch):
    stream = Stream()
    monkeypatch.setattr(module, "perf_counter", lambda: stream.host)
    monkeypatch.setattr(module, "sleep", stream.sleep)
    return stream


@pytest.fixture
def timeline(stream):
    timeline = Timeline()
    timeline.gpu_clock = stream
    return timeline


def step(timeline, stream, seconds):
    timeline.switch("forward")
    stream.launch(seconds)
    timeline.switch("other")
    timeline.end_step()


@pytest.mark.parametrize(("kernels", "exposed"), [(1, 7), (6, 2), (10, 0)])
def test_a_wait_counts_only_while_the_gpu_is_idle(stream, timeline, kernels, exposed):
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
    stream.host = stream.free_at - 1
    timeline.finish(keep_rest=False)

    gpu, host = timeline.totals.best(), timeline.totals.host
    assert gpu.on_gpu and gpu.steps == 1000 and stream.alive == 1
    assert gpu.stages["loader"] / 1000 == pytest.approx(exposed, abs=0.01)
    assert gpu.stages["forward"] == timeline.gpu_scopes["layers"] == 1000 * kernels
    assert (host.stages["loader"], host.stages["forward"]) == (8000, 0)


def test_no_event_is_queried_while_a_graph_is_captured(stream, timeline):
    step(timeline, stream, 0)
    stream.capturing = True
    timeline.tally()
    assert timeline.totals.gpu.steps == 0
    stream.capturing = False
    timeline.tally()
    assert timeline.totals.gpu.steps == 1


def test_a_stream_that_never_drains_does_not_hold_the_script(stream, timeline):
    step(timeline, stream, 1)
    step(timeline, stream, float("inf"))
    timeline.finish(keep_rest=False)
    assert stream.host < 11 and timeline.totals.gpu.steps == 1


def test_marks_stay_on_the_models_stream(monkeypatch):
    current, marked = ["first"], []
    event = type("Event", (), {"record": staticmethod(marked.append)})
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: event())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current[-1])
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    clock = CudaClock(torch.device("cuda"))
    current.append("second")
    clock.mark()
    clock.follow_model()
    clock.mark()
    assert marked == ["first", "second"]


def test_a_loop_without_steps_takes_bounded_memory():
    timeline = Timeline()
    for _ in range(150_000):
        timeline.switch("forward")
    assert len(timeline.spans) == 100_000 and len(timeline._step) <= 2000
