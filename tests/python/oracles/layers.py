"""Compares Stoker's layers with PyG's, on any device. It needs nothing but torch and PyG."""

import copy

import torch
import torch_geometric

import stoker.nn


def awkward_edges(num_sources, num_targets, num_edges, seed=0):
    """Unsorted edges with repeats and self loops. The last target is isolated, if it can be."""
    generator = torch.Generator().manual_seed(seed)
    sources = torch.randint(num_sources, (num_edges,), generator=generator)
    targets = torch.randint(max(1, num_targets - 1), (num_edges,), generator=generator)
    sources[::5] = targets[::5].clamp(max=num_sources - 1)
    edges = torch.stack([sources, targets])
    return torch.cat([edges, edges[:, : num_edges // 4]], dim=1)


def twins(name, *arguments, **options):
    """Stoker's module of that name and PyG's, with the same weights, none of them zero."""
    torch.manual_seed(0)
    theirs = getattr(torch_geometric.nn, name)(*arguments, **options)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    ours = getattr(stoker.nn, name)(*copy.deepcopy(arguments), **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_close(actual, expected, tolerance=1e-4, what="output"):
    """The error is measured against the largest value, because sums cancel."""
    largest = expected.abs().max().item() if expected.numel() else 0
    scale = largest if largest > 1e-3 else 1  # Less than that is what rounding leaves of a zero.
    torch.testing.assert_close(
        actual.float().cpu(),
        expected.float().cpu(),
        rtol=0,
        atol=tolerance * scale,
        msg=lambda text: f"{what}: {text}",
    )


def results(module, call, inputs):
    """The output of `call(module, *inputs)`, and the gradients of parameters and float inputs."""
    inputs = copy.deepcopy(inputs)
    leaves = dict(module.named_parameters())
    for index, value in enumerate(inputs):
        if torch.is_tensor(value) and value.is_floating_point():
            leaves[f"input {index}"] = value.requires_grad_()
    out = call(module, *inputs)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    grads = torch.autograd.grad(out, list(leaves.values()), grad, materialize_grads=True)
    return {"output": out, **dict(zip(leaves, grads, strict=True))}


def assert_same_results(ours, theirs, *inputs, call=None, their_call=None, tolerance=1e-4):
    call = call or (lambda module, *arguments: module(*arguments))
    expected = results(theirs, their_call or call, inputs)
    actual = results(ours, call, inputs)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert_close(actual[name], value, tolerance, name)
