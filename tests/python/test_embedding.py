"""`Embedding` and its optimisers in one process."""

import copy
import gc

import pytest
import torch
from safetensors.torch import load, save
from torch.testing import assert_close

import stoker
from oracles.optimizers import CASES, first_rows, ours, theirs, train
from stoker import Embedding, InputError, Table

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


@pytest.mark.parametrize("location", ["host", "device"])
@pytest.mark.parametrize("width", [1, 31, 33, 129])
@pytest.mark.parametrize("name", CASES)
def test_steps_match_torchs(host_gpu, name, width, location):
    rows = first_rows(40, width)
    assert_close(train(*ours(name, rows, location), range(6)), train(*theirs(name, rows), range(6)))
    assert torch.equal(rows, first_rows(40, width))


def test_a_row_whose_repeats_span_the_threads_ranges_is_updated_once():
    rows, options = first_rows(7, 64), {"steps": range(2), "ids": 5000}
    assert_close(train(*ours("Adam", rows), **options), train(*theirs("Adam", rows), **options))


def test_gradients_of_several_calls_and_passes_add_up():
    results = []
    for embedding, optimizer in (make("Adam", first_rows(9, 4)) for make in (ours, theirs)):
        for _ in range(2):
            grid, one = embedding(torch.tensor([[1, 5], [5, 2]])), embedding(torch.tensor(5))
            (grid.relu_() * one).sum().backward()
        optimizer.step()
        results.append(embedding(torch.arange(9)).detach())
    assert_close(*results)
    assert (results[0] != first_rows(9, 4)).any(1).nonzero().flatten().tolist() == [1, 2, 5]


def test_ids_may_be_reused_before_the_step():
    embedding, optimizer = ours("SGD", torch.zeros(10, 2))
    ids = torch.tensor([1, 2, 3])
    rows = embedding(ids)
    ids += 3
    rows.sum().backward()
    ids += 3
    optimizer.step()
    assert embedding(torch.arange(10)).any(1).nonzero().flatten().tolist() == [1, 2, 3]


def test_a_gradient_is_applied_once_or_not_at_all():
    embedding, optimizer = ours("SGD", torch.zeros(3, 2))
    embedding(torch.tensor([0])).sum().backward()
    optimizer.zero_grad()
    embedding(torch.tensor([1])).sum().backward()
    optimizer.step()
    optimizer.step()
    assert_close(embedding(torch.arange(3))[:, 0], torch.tensor([0, -0.1, 0]))
    assert not embedding.requires_grad_(False)(torch.tensor([0])).requires_grad


def test_groups_schedulers_and_loss_scaling_work():
    tables = [Table(torch.zeros(2, 1)) for _ in range(2)]
    first, second = map(Embedding, tables)
    optimizer = stoker.optim.SGD([{"params": [first]}, {"params": second, "lr": 4}], lr=1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    scaler = torch.GradScaler("cpu")
    for factor in (1, torch.inf, 1):
        scaler.scale((first(torch.tensor(0)) + second(torch.tensor(0))).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        schedule.step()
    assert [table.gather([0, 1]).flatten().tolist() for table in tables] == [[-1.25, 0], [-5, 0]]


@pytest.mark.parametrize("name", CASES)
def test_training_resumes_from_state_dicts(name):
    embedding, optimizer = ours(name, first_rows(40, 5))
    train(embedding, optimizer, range(3))
    weights, state = load(save(embedding.state_dict())), optimizer.state_dict()
    expected = train(embedding, optimizer, range(3, 6))
    embedding, optimizer = ours(name, torch.zeros(40, 5))
    embedding.load_state_dict(weights)
    optimizer.load_state_dict(state)
    assert torch.equal(train(embedding, optimizer, range(3, 6)), expected)


def test_torchs_checkpoints_load():
    reference = theirs("Adam", first_rows(40, 5))
    train(*reference, range(3))
    resumed = ours("Adam", torch.zeros(40, 5))
    for part, saved in zip(resumed, reference, strict=True):
        part.load_state_dict(saved.state_dict())
    assert_close(train(*resumed, range(3, 6)), train(*reference, range(3, 6)))


def test_drawn_rows_follow_torchs_seed():
    drawn = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(Embedding(2000, 16, std=0.5))
        drawn.append(model.state_dict()["0.weight"])
    assert torch.equal(drawn[0], drawn[1]) and not torch.equal(drawn[0], drawn[2])
    assert abs(drawn[0].std() - 0.5) < 0.01 and not list(model.parameters())


def test_a_deep_copy_keeps_its_rows():
    embedding, optimizer = ours("SGD", first_rows(40, 5))
    kept = copy.deepcopy(torch.nn.Sequential(embedding))
    assert not torch.equal(train(embedding, optimizer, range(1)), first_rows(40, 5))
    assert torch.equal(kept(torch.arange(40)), first_rows(40, 5))


@pytest.mark.parametrize("how", ["never held", "optimiser dropped", "copied"])
def test_an_embedding_that_nothing_trains_stops_the_backward_pass(how):
    embedding, optimizer = ours("SGD", torch.ones(3, 2))
    if how == "optimiser dropped":
        del optimizer
        gc.collect()
    else:
        embedding = copy.deepcopy(embedding) if how == "copied" else Embedding(3, 2)
    with pytest.raises(InputError, match=r"never learn.*requires_grad_\(False\)"):
        embedding(torch.tensor([0])).sum().backward()


def test_lookups_and_frozen_embeddings_need_no_optimiser():
    rows, ids, scale = first_rows(4, 2), torch.tensor([1, 3]), torch.ones((), requires_grad=True)
    embedding = Embedding(rows)
    assert torch.equal(embedding(ids), rows[ids])
    assert_close(torch.autograd.grad((scale * embedding(ids)).sum(), scale)[0], rows[ids].sum())
    (scale * embedding.requires_grad_(False)(ids)).sum().backward()
    assert_close(scale.grad, rows[ids].sum())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Embedding(5), "must be counts"),
        (lambda: Embedding(-1, 4), "not empty"),
        (lambda: Embedding(torch.zeros(3, 2).double()), "float32 matrix"),
        (lambda: Embedding(torch.zeros(3, 2), 4), "width is 4"),
        (lambda: Embedding(3, 2, "disk"), "must be in memory"),
        (lambda: Embedding(Table(torch.zeros(3, 2), dtype="float16")), "stored as they came"),
        (lambda: Embedding(3, 2)(torch.tensor([0, 3])), r"is 3, but the table has 3 rows"),
        (lambda: Embedding(3, 2)(torch.tensor([0.5])), "must be integers"),
        (lambda: Embedding(3, 2).load_state_dict({"weight": torch.zeros(4, 2)}), "saved rows"),
        (lambda: stoker.optim.Adam(torch.nn.Linear(1, 1).parameters()), "to torch.optim"),
        (lambda: stoker.optim.Adam(Embedding(3, 2).parameters()), "list of stoker.Embedding"),
        (lambda: stoker.optim.Adam([Embedding(3, 2)], lr=-1), "lr is -1"),
        (lambda: stoker.optim.Adam([Embedding(3, 2)], betas=(0.9, 1)), "less than 1"),
        (
            lambda: ours("Adam", 3 * torch.ones(3, 2))[1].load_state_dict(
                ours("SGD", torch.ones(3, 2))[1].state_dict()
            ),
            "not the state of Adam",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
