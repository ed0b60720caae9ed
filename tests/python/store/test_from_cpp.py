"""A C++ program that is linked to the library gets the batches that Python gets."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data, HeteroData

import stoker
from stoker.store.columns import Column
from stoker.store.manifest import DTYPES

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
RELEASE = HERE.with_name("release") / "0.1.0"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    library, folder = ROOT / "build/python/libstoker.a", tmp_path_factory.mktemp("program")
    if not library.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make build` makes the library")
    compiler = [*filter(None, [shutil.which("ccache")]), "c++", "-std=c++20", f"-I{ROOT}/include"]
    subprocess.run([*compiler, "-c", HERE / "print_batches.cpp"], cwd=folder, check=True)
    cache = library.with_name("CMakeCache.txt").read_text()
    libraries = [library, *re.findall(r"STOKER_URING_ARCHIVE:FILEPATH=(.*\.a)\n", cache), "-ldl"]
    subprocess.run(["c++", "print_batches.o", *libraries, "-pthread"], cwd=folder, check=True)
    return lambda *words: subprocess.run(
        [folder / "a.out", *map(str, words)], capture_output=True, text=True, timeout=60
    )


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("stores"), torch.Generator().manual_seed(0)

    def below(bound, *shape):
        return torch.randint(bound, shape, generator=random)

    data = Data(edge_index=below(40, 2, 300), edge_attr=below(9, 300, 2), num_nodes=40)
    data.update({f"of_{name}": below(9, 40, 2, 3).to(getattr(torch, name)) for name in DTYPES})
    data.update({"x": below(9, 40, 0), "y": below(9, 40), "early": below(2, 40).bool()})
    graph = stoker.Graph.from_pyg(data)
    for wide in (torch.float32, torch.float16, torch.bfloat16):
        rows = (below(999, 40, 2, 3) / 7).to(wide)
        graph.nodes.attributes[f"{wide}"[6:]] = stoker.Table(rows, dtype="int8")
    graph.nodes.schema = {"early": Column("train", "mask"), "of_int8": Column("label", "later")}
    graph.save(folder / "dtypes")

    typed = HeteroData(b={"x": below(9, 30, 2)}, a={"num_nodes": 20})
    for edge_type in (("b", "to", "a"), ("a", "to", "b"), ("a", "near", "a")):
        typed[edge_type].update({"edge_index": below(20, 2, 150), "edge_weight": below(9, 150)})
    stoker.Graph.from_pyg(typed).save(folder / "types")
    return {path.stem: path for path in (*folder.iterdir(), *RELEASE.glob("*.stoker"))}


def line(name, tensor):
    values = tensor.flatten().contiguous().clone().view(torch.uint8) if tensor.numel() else None
    digits = "" if values is None else values.numpy().tobytes().hex()
    return " ".join([name, str(tensor.dtype)[6:], *map(str, tensor.shape), f"={digits}"])


def lines_from_python(path, seed, epoch, *, type=None, split=None, all_of=None, **options):
    graph = stoker.open(path)
    for part in (*graph.node_sets.values(), *graph.edge_sets.values()):
        yield from (f"{name} {c.role} {c.kind}" for name, c in sorted(part.columns().items()))
        if hasattr(part, "num_nodes"):
            yield from map(str, part.original_ids(torch.tensor([part.num_nodes - 1])))
            yield from part.class_names or ()

    fanouts, inputs = [3, 2], graph.nodes.column(split) if split else type
    if all_of is not None:
        fanouts = {t: [-1, -1] if i == all_of else fanouts for i, t in enumerate(graph.edge_sets)}
    loader = stoker.NeighborLoader(graph, fanouts, inputs, batch_size=7, seed=seed, **options)
    loader.set_epoch(epoch)
    yield f"batches {len(loader)}"
    for batch in loader:
        yield f"batch_size {(batch[type] if type else batch).batch_size}"
        for key, part in (graph.node_sets | graph.edge_sets).items():
            store, per_node = batch[key] if type else batch, key in graph.node_sets
            ids = ["n_id", *["batch"] * ("disjoint" in options)]
            names = [*(ids if per_node else ["edge_index", "e_id"]), *sorted(part.attributes)]
            yield from (line(name, store[name]) for name in names)
            hops = store.num_sampled_nodes if per_node else store.num_sampled_edges
            yield " ".join(["hops", *map(str, hops)])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain", {}),
        ("plain", {"split": "train", "shuffle": True, "drop_last": True}),
        ("int8", {"split": "val", "shuffle": True, "replace": True}),
        ("unscaled", {"disjoint": True}),
        ("typed", {"type": "film", "shuffle": True}),
        ("dtypes", {"split": "train", "shuffle": True}),
        ("types", {"type": "a", "all_of": 1, "shuffle": True, "disjoint": True}),
    ],
    ids=str,
)
def test_the_batches_are_pythons(program, stores, name, options):
    arguments = stores[name], 2**63 + 5, 3
    done = program(*arguments, *(word for pair in options.items() for word in pair))
    assert done.returncode == 0, done.stderr
    assert "\nedge_index " in done.stdout
    assert done.stdout.splitlines() == list(lines_from_python(*arguments, **options))


def test_damage_gets_pythons_message(program, tmp_path):
    store = shutil.copytree(RELEASE / "plain.stoker", tmp_path / "g")
    os.truncate(store / "0-x.npy", 4100)
    with pytest.raises(stoker.InputError, match="has 4,100 bytes") as caught:
        stoker.open(store)
    done = program(store, 0, 0)
    assert (done.returncode, done.stderr) == (2, str(caught.value))


def test_a_part_is_refused(program):
    for path, message in {"part-1": "is part 1 of 2", "": "holds the parts of a graph"}.items():
        done = program(HERE / "version2.parts" / path, 0, 0)
        assert done.returncode == 2
        assert message in done.stderr


def test_the_guide_shows_the_example_that_is_built():
    shown = re.search(r"```cpp.*\n((?s:.*?))```", (ROOT / "docs/guides/cpp.md").read_text())[1]
    assert shown == (ROOT / "examples/cpp/batches.cpp").read_text()
