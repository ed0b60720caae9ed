"""The operations as torch sees them, and what PyG's layers are no oracle for."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from oracles.layers import assert_close, assert_same_results, awkward_edges, twins
from stoker.nn.block import Block
from stoker.nn.ops import products
from stoker.nn.ops.activation import activate, activate_backward
from stoker.nn.ops.aggregate import aggregate, aggregate_backward, edge_products
from stoker.nn.ops.attention import attention, attention_backward
from stoker.nn.ops.first_layer import first_layer
from stoker.nn.ops.linear import linear, linear_backward
from stoker.nn.ops.pair_scores import pair_scores, pair_scores_backward
from stoker.nn.ops.segments import linear_by_segment
from stoker.nn.ops.self_loops import replace_self_loops
from stoker.nn.ops.sort import find_offsets, sort_edges, sort_on_device

both_kernels = pytest.mark.parametrize("kernels", ["cpu", "cuda-on-host"], indirect=True)
SEED = torch.tensor([7])
SUM = False, False  # No mean and no roots.


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def edges_of(block):
    return block.offsets, block.sources, block.targets


def samples():
    torch.manual_seed(0)
    edge_index = awkward_edges(9, 6, 20)
    block = Block.of(edge_index, 9, 6, loops=6)
    plain, ids = Block.of(edge_index, 9, 6), torch.randperm(9)
    edges, count, rand = edges_of(block), len(block.sources), torch.rand
    return {
        "sort": (sort_edges, *edge_index, edge_index[0] > 2, 9, 6),
        "offsets": (find_offsets, plain.sources, plain.targets, 9, 4),
        "loops": (replace_self_loops, plain.offsets, torch.stack(edges_of(plain)[1:]), ids),
        "mean": (aggregate, leaf(9, 1, 5), None, *edges, None, True, True, 1, torch.float32),
        "heads": (aggregate, leaf(9, 1, 5), None, *edges, leaf(count, 2), *SUM, 2, torch.float32),
        "table": (aggregate, rand(9, 1, 5), ids, *edges, leaf(count, 1), *SUM, 1, torch.float32),
        "aggregate_backward": (
            *(aggregate_backward, rand(6, 2, 5), *edges, None, True, True),
            *(9, 1, torch.float32),
        ),
        "products": (edge_products, rand(9, 1, 5), None, rand(6, 2, 5), *edges[1:]),
        "attention": (attention, leaf(9, 2, 2), leaf(count, 2), *edges[:2], 0.2),
        "attention_backward": (
            *(attention_backward, rand(count, 2), rand(count, 2), rand(9, 2, 2)),
            *(None, *edges[:2], 0.2),
        ),
        "pair_scores": (pair_scores, leaf(9, 2, 5), leaf(6, 2, 5), leaf(2, 5), *edges, 0.2),
        "pair_scores_backward": (
            *(pair_scores_backward, rand(count, 2), rand(9, 2, 5), rand(6, 2, 5), rand(2, 5)),
            *(*edges[:2], 0.2, True),
        ),
        "activate": (activate, leaf(9, 5), leaf(5), 0.5, SEED),
        "activate_backward": (activate_backward, rand(9, 5), rand(9, 5), 0.5),
        "linear": (linear, leaf(9, 2, 5), leaf(2, 3, 5), leaf(6), True, 0.5, SEED),
        "segments": (linear_by_segment, leaf(9, 2, 5), leaf(3, 2, 4, 5), [4, 0, 5]),
        "pooled": (linear, leaf(3000, 1, 2), leaf(1, 100, 2), None, False, 0.0, None),
        "first_layer": (
            *(first_layer, rand(9, 1, 5), ids, *edges[:2], None, True, True),
            *(leaf(3, 10), leaf(3), True, 0.5, SEED, None, None),
        ),
        "linear_backward": (
            *(linear_backward, rand(9, 6), rand(9, 2, 5), rand(2, 3, 5)),
            *(rand(9, 6), 0.5, True, True),
        ),
    }


@pytest.mark.parametrize("name", samples())
def test_opcheck(name):
    operation, *arguments = samples()[name]
    results = torch.library.opcheck(operation.registered, tuple(arguments))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["GraphSAGE", "GCN", "GAT"])
def test_models_compile_to_one_graph(name):
    ours, theirs = twins(name, 6, 8, 1)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_same_results(
        *(ours, theirs, torch.randn(12, 6), awkward_edges(12, 12, 40)),
        call=lambda _, *inputs: compiled(*inputs),
        their_call=lambda model, *inputs: model(*inputs),
    )


@pytest.mark.parametrize("sort", [sort_edges, sort_on_device])
@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 4), st.booleans())))
def test_sorting_is_stable_and_pads_with_the_dropped_edges(sort, edges):
    sources, targets, keep = torch.tensor(edges, dtype=torch.long).view(-1, 3).T
    padded = [(s, t, at) if kept else (0, 5, at) for at, (s, t, kept) in enumerate(edges)]
    expected = sorted(padded, key=lambda edge: edge[1])
    offsets, *columns = sort(sources, targets, keep.bool(), 7, 5)
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected
    assert offsets.tolist() == [sum(t < target for _, t, _ in padded) for target in range(6)]


@both_kernels
@pytest.mark.parametrize(("count", "num_targets"), [(0, 0), (0, 3), (40, 7), (40, 4)])
def test_sorted_edges_get_their_loops_as_a_sort_would_give_them(kernels, count, num_targets):
    """With four targets, the edges into the others are padding."""
    block, ids = Block.of(awkward_edges(9, 7, count), 9, 7), torch.arange(9) % 8
    edges = [*enumerate(zip(block.sources.tolist(), block.targets.tolist(), strict=True))]
    kept = [(s, t, at) for at, (s, t) in edges if ids[s] != ids[t] and t < num_targets]
    loops = [(t, t, len(edges) + t) for t in range(num_targets)]
    padding = [(0, num_targets, at) for at, _ in edges if all(at != edge[2] for edge in kept)]
    expected = sorted(kept + loops + padding, key=lambda edge: edge[1])
    offsets, *columns = replace_self_loops(
        block.offsets[: num_targets + 1], torch.stack([block.sources, block.targets]), ids
    )
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected
    assert offsets.tolist() == [sum(e[1] < t for e in expected) for t in range(num_targets + 1)]


def test_a_second_derivative_is_refused_not_dropped():
    x = leaf(4, 3)
    (grad,) = torch.autograd.grad(activate(x, None, 0.0, None).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        grad.sum().backward()


def test_a_dispatch_mode_sees_the_operations():
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function.name())
            return function(*args, **kwargs or {})

    seen, x = [], leaf(4, 3)
    with Names():
        activate(x, None, 0.0, None).sum().backward()
    assert {"stoker::activate", "stoker::activate_backward"} <= set(seen)


def test_the_gpus_sort_refuses_a_bad_id():
    with pytest.raises(RuntimeError, match="names a node that x lacks"):
        sort_on_device(torch.tensor([7]), torch.tensor([0]), None, 7, 5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@both_kernels
def test_half_precision_rows_are_summed_in_float32(kernels, dtype):
    """In their own type, sums of ones stop growing at 2,048 and at 256."""
    block = Block.of(torch.zeros(2, 8192, dtype=torch.long), 1, 1)
    out = aggregate(torch.ones(1, 1, 3, dtype=dtype), None, *edges_of(block), None, *SUM, 1, dtype)
    assert out.tolist() == [[[8192] * 3]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@both_kernels
def test_conversions_are_torchs(kernels, dtype):
    def converted(values, to):
        block = Block.of(torch.zeros(2, 1, dtype=torch.long), 1, 1)
        return aggregate(values.view(1, 1, -1), None, *edges_of(block), None, *SUM, 1, to).flatten()

    every = torch.arange(-(1 << 15), 1 << 15).short().view(dtype)
    ordered = every.float().sort().values
    ties = ordered[:-1] + ordered.diff() / 2
    floats = torch.cat([ordered, ties, ties.nextafter(2 * ties), torch.tensor([65519, 65520, 1e9])])
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(converted(every, torch.float32), every.float(), **exact)
    torch.testing.assert_close(converted(floats, dtype), floats.to(dtype), **exact)


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9])
def test_dropout_is_unbiased_and_independent(probability):
    def mask(seed):
        return activate(torch.ones(1000, 257), None, probability, torch.tensor([seed]))

    out = mask(1)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - probability)])
    assert out.mean().item() == pytest.approx(1, abs=0.03)
    neighbours = [out, mask(2), out.roll(1, 0), out.roll(1, 1), out.roll(2, 1), out.roll(128, 1)]
    correlations = torch.stack(neighbours).flatten(1).corrcoef() - torch.eye(len(neighbours))
    assert correlations.abs().max() < 0.01


@both_kernels
def test_a_fused_layer_is_linear_relu_and_dropout(kernels):
    torch.manual_seed(0)
    x, weight, bias = leaf(4200, 1, 3), leaf(1, 255, 3), leaf(255)  # More than one tile.
    mask = activate(torch.ones(4200, 255), None, 0.25, SEED)
    before = x[:, 0] @ weight[0].T
    grad = torch.randn(4200, 255) * ((before + bias).abs() > 1e-4)

    def results(out):
        return out, *torch.autograd.grad(out, (x, weight, bias), grad, retain_graph=True)

    expected = results((before + bias).relu() * mask)
    for out in linear(x, weight, bias, True, 0.25, SEED), activate(before, bias, 0.25, SEED):
        for actual, wanted in zip(results(out), expected, strict=True):
            assert_close(actual, wanted)


@both_kernels
def test_nan_passes_relu_and_full_dropout_gives_zeros(kernels):
    assert activate(torch.full((1, 40), torch.nan), None, 0.0, None).isnan().all()
    assert not activate(torch.ones(3, 40), None, 1.0, SEED).any()


@settings(max_examples=25)
@given(
    st.sampled_from([1, 7, 65, 2100]),
    st.sampled_from([1, 9, 53, 130]),
    st.sampled_from([1, 16, 47]),
    st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
    st.booleans(),
    st.booleans(),
)
def test_the_first_layer_is_its_parts_in_turn(targets, width, out_width, dtype, sage, relu):
    torch.manual_seed(0)
    block = Block.of(awkward_edges(50, targets, 3 * targets), 50, targets)
    x = torch.randn(50, 1, width).to(dtype)
    weights = None if sage else torch.rand(len(block.sources), 1)
    ids, how = torch.randint(50, (50 + targets,)), (weights, sage, sage)
    weight, bias = leaf(out_width, width * (1 + sage)), leaf(out_width)
    ending = (True, 0.25, SEED) if relu else (False, 0.0, None)
    actual, _ = first_layer(x, ids, *edges_of(block)[:2], *how, weight, bias, *ending, None, None)

    rows = aggregate(x[ids], None, *edges_of(block), *how, 1, torch.float32)
    before = rows.flatten(1) @ weight.T + bias
    mask = activate(torch.ones_like(before), None, 0.25, SEED)
    expected = before.relu() * mask if relu else before
    assert_close(actual, expected)
    grad = torch.randn_like(before) * (before.abs() > 1e-4)
    ours, theirs = (torch.autograd.grad(out, (weight, bias), grad) for out in (actual, expected))
    for pair in zip(ours, theirs, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("own_kernels", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.01)])
@pytest.mark.parametrize(
    ("heads", "width", "out_width", "relu"), [(1, 100, 8, False), (3, 33, 47, True)]
)
def test_the_cpus_products_are_float64s(
    monkeypatch, own_kernels, dtype, tolerance, heads, width, out_width, relu
):
    monkeypatch.setattr(products, "_TILE_VALUES", 1000)
    if not own_kernels:
        monkeypatch.setattr(products, "suits_kernels", lambda *_: False)
    torch.manual_seed(0)
    x, weight = leaf(700, heads, width).to(dtype), leaf(heads, out_width, width).to(dtype)
    bias = leaf(heads * out_width)
    before = torch.einsum("nhk,hok->nho", x.double(), weight.double()).flatten(1) + bias
    grad = (torch.randn_like(before) * (before.abs() > 0.3)).to(dtype)
    outs = linear(x, weight, bias, relu, 0.0, None), before.relu() if relu else before
    ours, theirs = (
        [out, *torch.autograd.grad(out, (x, weight, bias), grad.to(out))] for out in outs
    )
    for pair in zip(ours, theirs, strict=True):
        assert_close(*pair, tolerance)


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv", "GCNConv"])
def test_a_single_row_may_have_any_stride(name):
    edges = torch.zeros(2, 1, dtype=torch.long)
    for x in (torch.randn(20, 1).T, torch.randn(9000, 20)[8999::9000], torch.randn(1, 90)[:, :20]):
        assert_same_results(*twins(name, 20, 3), call=lambda conv, x=x: conv(x, edges))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("heads", "width"), [(4, 100), (9, 32), (5, 33)])
def test_heads_that_share_their_rows(dtype, heads, width):
    torch.manual_seed(0)
    block = Block.of(awkward_edges(30, 20, 90), 30, 20)
    x, weights = leaf(30, 1, width).to(dtype), leaf(len(block.sources), heads)
    ours = aggregate(x, None, *edges_of(block), weights, *SUM, heads, dtype)
    terms = weights[:, :, None] * x[block.sources].float()
    theirs = torch.zeros(20, heads, width).index_add(0, block.targets, terms)
    grad = torch.randn_like(ours)
    results = (
        [out, *torch.autograd.grad(out, (x, weights), grad.to(out))] for out in (ours, theirs)
    )
    for pair in zip(*results, strict=True):
        assert_close(*pair, 1e-5 if dtype == torch.float32 else 0.02)


def test_the_gradient_of_a_bias_is_summed_in_float32():
    bias = leaf(2)
    out = linear(torch.ones(5000, 1, 1).half(), torch.ones(1, 2, 1).half(), bias, False, 0.0, None)
    out.backward(torch.full_like(out, 20))
    assert bias.grad.tolist() == [100_000, 100_000]


def test_a_gradient_that_has_no_memory_is_zeros():
    x = leaf(5, 8)
    activate(x, None, 0.0, None).sgn().sum().backward()
    assert torch.equal(x.grad, torch.zeros(5, 8))


def test_an_operation_that_no_gradient_reaches_gives_none():
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: None)

    x = leaf(9, 1, 5)
    out = linear(x, leaf(1, 3, 5), None, False, 0.0, None)
    assert torch.autograd.grad(Stop.apply(out).sum(), x, allow_unused=True) == (None,)
