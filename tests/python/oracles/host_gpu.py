"""A GPU made of host threads. All that drives a GPU runs unchanged, but for `torch.cuda`."""

import time
from contextlib import nullcontext

import torch

from stoker._native.engine import core, sharing
from stoker.runtime.gpu import Gpu


class Event:
    def __init__(self):
        self.time = time.perf_counter()

    def query(self):
        return True

    def synchronize(self):
        pass

    def elapsed_time(self, later):
        return 1000 * (later.time - self.time)


class HostGpu(Gpu):
    why_no_kernels = ""
    stream = 0

    def __init__(self):
        self.device = torch.device("cpu")
        self.index = core.HOST_DEVICE
        self.free = 1 << 30
        self.can_pin = True
        self.peer_access = True

    def current(self):
        return nullcontext()

    def aside(self):
        return nullcontext()

    def mark(self, timed=False):
        return Event()

    def lend(self, tensors):
        pass

    def hand_over(self, tensors, ready):
        pass

    def synchronize(self):
        pass

    def staging(self, size):
        return torch.empty(size, dtype=torch.uint8)

    def upload(self, tensor):
        return tensor.clone()

    upload_pinned = upload

    def pinned(self, size):
        return self.staging(size) if self.can_pin else None

    def make_piece(self, size):
        if not self.peer_access:
            raise RuntimeError("no peer access")
        return sharing.make_host_piece(size)

    def map_pieces(self, pieces, size, on_gpu):
        return sharing.map_host_pieces(pieces, size)[0], True

    def free_memory(self):
        return self.free
