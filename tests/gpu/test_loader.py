"""The loader and tables on a GPU, against the CPU."""

import itertools
import tempfile
import unittest
from dataclasses import replace

import torch
from torch_geometric.data import Data

import stoker
from oracles.batches import assert_same_batches, random_data, random_hetero_data
from oracles.ranks import on_ranks
from oracles.simulator import needs_gpu
from oracles.times import with_times
from stoker import NeighborLoader, Table
from stoker._native.engine.table import read_totals

OPTIONS = {"batch_size": 256, "shuffle": True, "seed": 1}


@needs_gpu
class SamplerKernels(unittest.TestCase):
    def test_batches_are_the_cpus(self):
        variants = [{}, {"replace": True}, {"disjoint": True}, {"subgraph_type": "induced"}]
        variants += [{"weight_attr": "edge_weight"}, {"labor": True}]
        graphs = [(random_data(0, 600, 9000), None), (random_hetero_data(0), "user")]
        for (data, seeds), options, fanouts in itertools.product(
            graphs, variants, ([5, 3], [-1], [40, 0])
        ):
            with self.subTest(options=options, fanouts=fanouts):
                for store in data.edge_stores:
                    store.edge_weight = store.edge_attr[:, 0].relu()
                loader = NeighborLoader(data, fanouts, seeds, device="cuda", **OPTIONS, **options)
                self.assertEqual(loader.backend, "cuda")
                assert_same_batches(
                    loader, NeighborLoader(data, fanouts, seeds, **OPTIONS, **options)
                )

    def test_batches_by_time_are_the_cpus(self):
        variants = [{}, {"temporal_strategy": "last", "strict_time": True}]
        variants += [{"time_window": 6, "weight_attr": "edge_weight"}]
        graphs = [(random_data(0, 600, 9000), None), (random_hetero_data(0), "user")]
        for (data, seeds), options in itertools.product(graphs, variants):
            with self.subTest(options=options):
                for store in with_times(data, 0).edge_stores:
                    store.edge_weight = store.edge_attr[:, 0].relu()
                options = {"time_attr": ["time", "edge_time"], **OPTIONS, **options}
                loader = NeighborLoader(data, [5, 3], seeds, device="cuda", **options)
                self.assertEqual(loader.backend, "cuda")
                assert_same_batches(loader, NeighborLoader(data, [5, 3], seeds, **options))

    def test_edges_that_do_not_fit_are_read_from_pinned_memory_or_else_by_the_cpu(self):
        data = with_times(random_data(0, 600, 9000), 0)
        data.edge_weight = data.edge_attr[:, 0].relu()
        variants = [{}, {"labor": True}, {"time_attr": "time", "weight_attr": "edge_weight"}]
        places = [(None, "cuda", "in pinned memory"), ("16KiB", "cpu", "on disk")]
        with tempfile.TemporaryDirectory() as folder:
            stoker.Graph.from_pyg(data).save(f"{folder}/graph")
            graph = stoker.open(f"{folder}/graph")
            for options, (memory, backend, where) in itertools.product(variants, places):
                with self.subTest(options=options, memory=memory):
                    room = {"device": "cuda", "gpu_memory": "8KiB", "memory": memory}
                    loader = NeighborLoader(graph, [5, 3], **room, **OPTIONS, **options)
                    self.assertEqual(loader.backend, backend)
                    self.assertRegex(loader.plan, f"edges[^;]* {where}")
                    assert_same_batches(loader, NeighborLoader(graph, [5, 3], **OPTIONS, **options))

    def test_rows_on_disk_reach_the_gpu_through_a_window(self):
        x = torch.arange(20_000 * 32.0).view(-1, 32)
        edges = torch.randint(len(x), (2, 80_000), generator=torch.Generator().manual_seed(0))
        options = {"input_nodes": torch.arange(1200), "batch_size": 30, "seed": 0, "threads": 2}
        data = Data(x=x, edge_index=edges, num_nodes=len(x))
        expected = list(NeighborLoader(data, [4, 4], **options))
        data.x = Table(x, "disk", cache="100KiB")
        loader = NeighborLoader(data, [4, 4], device="cuda", memory="3MiB", **options)
        before, first = read_totals()[1], iter(loader)
        batches = list(itertools.islice(first, 12))
        loader.set_epoch(0)
        second = list(loader)  # It pauses the first, whose copies are under way.
        for found in (second, [*batches, *first]):
            self.assertTrue(all(batch.x.is_cuda for batch in found))
            assert_same_batches(found, expected)
        self.assertLess(read_totals()[1] - before, len(expected) * x.nbytes // 2)

    def test_a_transformed_output_is_gathered_on_the_gpu(self):
        def reverse(out):
            return replace(out, row=out.row.flip(0), col=out.col.flip(0), edge=out.edge.flip(0))

        data, options = random_data(0), {"transform_sampler_output": reverse, **OPTIONS}
        batches = list(NeighborLoader(data, [3, 2], device="cuda", **options))
        self.assertTrue(batches[0].x.is_cuda and batches[0].input_id.is_cuda)
        assert_same_batches(batches, NeighborLoader(data, [3, 2], **options))

    def test_gathers_are_the_cpus(self):
        dtypes = None, "float16", "bfloat16", "int8"
        for location, dtype, width in itertools.product(("device", "host"), dtypes, (1, 7, 128)):
            with self.subTest(location=location, dtype=dtype, width=width):
                rows, ids = torch.randn(500, width), torch.randint(500, (2000,))
                table = Table(rows, location, dtype=dtype, cache=4000)
                self.assertIsNotNone(table.home.gpu)
                table.fill_cache(ids.bincount(minlength=500))
                expected = Table(rows, dtype=dtype, device="cpu").gather(ids)
                self.assertTrue(torch.equal(table.gather(ids.cuda()).cpu(), expected))


@needs_gpu
class Attributes(unittest.TestCase):
    def test_each_attribute_arrives_where_its_source_is(self):
        data = random_data(0)
        batch = next(
            iter(NeighborLoader(data.clone().to("cuda", "x"), [2], pin_memory=True, **OPTIONS))
        )
        self.assertTrue(batch.x.is_cuda and batch.edge_index.is_pinned() and batch.y.is_cpu)
        self.assertTrue(torch.equal(batch.x.cpu(), data.x[batch.n_id]))


def check_layouts(rank, size, spread, layouts):
    torch.cuda.set_device(rank if spread else 0)
    data, options = random_data(0, 5000, 40_000, 200), {"distributed": True, **OPTIONS}
    expected, x = list(NeighborLoader(data, [4, 4], **options)), data.x
    for location, layout in layouts:
        data.x = Table(x, location, layout, cache="1MiB")
        loader = NeighborLoader(data, [4, 4], device="cuda", **options)
        assert loader.backend == "cuda"
        assert_same_batches(loader, expected)
        data.x.scatter([rank], torch.full((1, 200), rank + 1.0))
        assert data.x.gather(torch.arange(size).cuda())[:, 0].tolist() == list(range(1, size + 1))


LAYOUTS = list(itertools.product(("device", "host"), ("continuous", "chunked", "distributed")))


@needs_gpu
class Layouts(unittest.TestCase):
    def test_two_ranks_on_one_gpu(self):
        on_ranks(2, check_layouts, False, LAYOUTS)

    @unittest.skipUnless(torch.cuda.device_count() > 1, "there is only one GPU")
    def test_a_rank_on_each_gpu(self):
        peers = torch.cuda.can_device_access_peer(0, 1)
        layouts = LAYOUTS if peers else LAYOUTS[2:]
        on_ranks(torch.cuda.device_count(), check_layouts, True, layouts, backend="nccl")
