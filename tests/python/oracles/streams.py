"""Ways for a batch to reach a GPU, and ways to make a missing wait on the way show."""

import unittest
from unittest import mock

import torch

# A loader's budgets for 3 MB of features, and the back end that it then samples on.
PLACEMENTS = {
    "all on the GPU": ({}, "cuda"),
    "pinned with a cache": ({"gpu_memory": "2MiB"}, "cuda"),
    "all pinned": ({"gpu_memory": 0}, "cuda"),
    "copied from the CPU": ({"gpu_memory": 0, "memory": 0}, "cpu"),
}


class OnAUsersStream(unittest.TestCase):
    def setUp(self):
        self.stream = torch.cuda.Stream()
        self.enterContext(torch.cuda.stream(self.stream))
        self.addCleanup(torch.cuda.synchronize)


def keep_busy():
    """Holds the current stream up for some milliseconds."""
    torch.cuda._sleep(20_000_000)


def without_waits_on(stream):
    """Within this, `stream` waits for no event and no other stream."""
    wait_event = torch.cuda.Stream.wait_event

    def unless_it_is_that(waiting, event):
        if waiting != stream:
            wait_event(waiting, event)

    return mock.patch.object(torch.cuda.Stream, "wait_event", unless_it_is_that)
