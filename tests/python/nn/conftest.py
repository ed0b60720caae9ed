import pytest

from stoker._native.engine import core
from stoker.nn import functional
from stoker.nn.ops import (
    activation,
    aggregate,
    attention,
    linear,
    native,
    pair_scores,
    segments,
    self_loops,
)


@pytest.fixture(params=["cpu", "cuda-on-host", "none"])
def kernels(request, monkeypatch):
    """Runs a test with the CPU's kernels, with the GPU's on host threads, and with none."""
    if request.param != "cpu":
        monkeypatch.setattr(functional, "_suits_first_layer", lambda *_: False)
    if request.param == "cuda-on-host":
        for module in (activation, aggregate, attention, linear, pair_scores, segments, self_loops):
            monkeypatch.setattr(module, "stream", lambda *tensors: (core.HOST_DEVICE, 0))
    elif request.param == "none":
        monkeypatch.setattr(native, "has_kernels", lambda device: False)
