"""`Embedding` and its optimisers on several ranks, against torch's in one process."""

import pytest
import torch
from torch.testing import assert_close

import stoker
from oracles.optimizers import CASES, first_rows, ours, theirs, train
from oracles.ranks import on_ranks

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

LAYOUTS = ("continuous", "chunked", "distributed", "replicated")
ROWS, WIDTH = 150, 33


def in_every_layout(rank, size):
    return {
        (name, layout): train(
            *ours(name, first_rows(ROWS, WIDTH), "host", layout), range(5), rank, size
        ).numpy()
        for name in CASES
        for layout in LAYOUTS
    }


def test_two_ranks_match_torch_in_every_layout():
    expected = {name: train(*theirs(name, first_rows(ROWS, WIDTH)), range(5)) for name in CASES}
    first, second = on_ranks(2, in_every_layout)
    for name, layout in first:
        assert (first[name, layout] == second[name, layout]).all()
        assert_close(torch.from_numpy(first[name, layout]), expected[name])


def go_on(rank, size, path, layout, steps):
    """Continues from the checkpoint at `path`, and saves the next one beside it."""
    torch.manual_seed(rank)
    embedding = stoker.Embedding(ROWS, WIDTH, layout=layout)
    optimizer = stoker.optim.Adam([embedding], **CASES["Adam"][1])
    if steps.start:
        weights, state = torch.load(f"{path}-{steps.start}", weights_only=True)
        embedding.load_state_dict(weights)
        optimizer.load_state_dict(state)
    rows = train(embedding, optimizer, steps, rank, size)
    saved = embedding.state_dict(), optimizer.state_dict()
    if rank == 0:
        torch.save(saved, f"{path}-{steps.stop}")
    return rows.numpy()


def test_first_rows_and_checkpoints_hold_at_any_world_size(tmp_path):
    on_ranks(2, go_on, tmp_path / "moved", "distributed", range(2))
    on_ranks(3, go_on, tmp_path / "moved", "chunked", range(2, 4))
    moved = go_on(0, 1, tmp_path / "moved", "continuous", range(4, 6))
    assert_close(moved, go_on(0, 1, tmp_path / "alone", "continuous", range(6)))
