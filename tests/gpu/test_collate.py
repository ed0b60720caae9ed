"""`DataLoader(device="cuda")` gives PyG's batches, however late either stream runs."""

from unittest import mock

import torch
from torch.testing import assert_close
from torch_geometric.loader import DataLoader as PygLoader

from oracles.simulator import needs_gpu, needs_simulator, recording
from oracles.small_graphs import InMemory, assert_loads_as_pyg, molecules, typed_graphs
from oracles.streams import OnAUsersStream, keep_busy, without_waits_on
from stoker import DataLoader
from stoker.runtime.gpu import gpu_of

NARROW, WIDE = 4, 20_000  # Batches of the wide graphs go by the side stream.


def read_late(batch):
    with gpu_of("cuda").aside():  # Each copy runs before the batches that came earlier are read.
        torch.cuda.current_stream().synchronize()
    keep_busy()
    return batch.x.amax(1).sum()


def read_at_once(batch):
    with gpu_of("cuda").aside():
        keep_busy()
    return batch.x.amax(1).sum().cpu()


def check_batches(width, read):
    torch.cuda.empty_cache()  # Or memory that is read too soon might hold an earlier right answer.
    graphs = molecules(60, width=width)
    expected = torch.stack([batch.x.amax(1).sum() for batch in PygLoader(graphs, 12)])
    batches = DataLoader(InMemory(graphs), 12, device="cuda")
    assert_close(torch.stack([read(batch) for batch in batches]).cpu(), expected)


@needs_gpu
class Batches(OnAUsersStream):
    def test_they_are_pygs(self):
        mixed = molecules(9)
        for at, graph in enumerate(mixed):
            graph.update({"label": at, "name": "a", "mask": graph.y > 3, "more": {"y": graph.y}})
        for dataset in (mixed, InMemory(molecules(9)), InMemory(typed_graphs(9))):
            loader = assert_loads_as_pyg(dataset, ours={"device": "cuda"}, follow_batch=["x"])
            for store in next(iter(loader)).stores:
                tensors = filter(torch.is_tensor, store.values())
                self.assertTrue(all(tensor.is_cuda for tensor in tensors))

    def test_graphs_that_are_on_the_gpu_stay_there(self):
        loader = assert_loads_as_pyg([graph.cuda() for graph in molecules(6)])
        self.assertTrue(next(iter(loader)).batch.is_cuda)

    def test_pin_memory(self):
        batch = next(iter(DataLoader(InMemory(molecules(9)), 9, pin_memory=True)))
        self.assertTrue(batch.x.is_pinned() and batch.ptr.is_pinned())

    def test_they_survive_a_slow_consumer_and_a_slow_side_stream(self):
        for width in (NARROW, WIDE):
            for read in (read_late, read_at_once):
                with self.subTest(width=width, read=read.__name__):
                    check_batches(width, read)


@needs_simulator
class Calls(OnAUsersStream):
    def test_a_batch_is_one_copy_and_one_launch_and_no_wait(self):
        batches = iter(DataLoader(InMemory(typed_graphs(12)), 4, device="cuda"))
        next(batches)
        with recording() as record:
            next(batches)
        counts = record.counts()
        self.assertEqual(
            [counts[kind] for kind in ("copies", "launches", "waits")], [1, 1, 0], record
        )

    def test_without_the_hand_overs_wait_a_batch_is_read_too_soon(self):
        with without_waits_on(self.stream), self.assertRaisesRegex(AssertionError, "not close"):
            check_batches(WIDE, read_at_once)

    def test_without_record_stream_a_batch_is_overwritten(self):
        forget = mock.patch.object(torch.Tensor, "record_stream", lambda tensor, stream: None)
        with forget, self.assertRaisesRegex(AssertionError, "not close"):
            check_batches(WIDE, read_late)
