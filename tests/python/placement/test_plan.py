"""A plan is a function of sizes and a budget, and never spends more than that."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import InputError
from stoker.placement.plan import (
    Budget,
    Part,
    Place,
    alternatives,
    place_converted,
    place_written,
    plan,
)

MIB = 1 << 20
SIZES = st.integers(1, 100).map(lambda size: size * MIB)
EDGES = Part(10 * MIB, stored=True, index=MIB)


@given(st.lists(SIZES, max_size=4), SIZES, st.none() | SIZES, st.booleans())
def test_a_plan_keeps_to_its_budget(sizes, spare, gpu_memory, can_pin):
    parts = {number: Part(size, stored=True) for number, size in enumerate(sizes)}
    budget = Budget(EDGES.index + spare, gpu_memory, can_pin)
    found = plan(EDGES, parts, budget)
    used = dict.fromkeys(["device", "pinned", "host", "disk"], 0)
    for part, place in [(EDGES, found.topology), *((parts[k], found.attributes[k]) for k in parts)]:
        used[place.tier] += part.nbytes
        used["host"] += part.index * (place.tier == "disk")
        used["device" if place.tier == "pinned" else "host"] += place.cache
    assert used["device"] <= (gpu_memory or 0)
    assert used["pinned"] + used["host"] + found.queue_bytes <= budget.memory
    assert can_pin or not used["pinned"]
    assert found.backend == "cpu" or not (used["host"] or used["disk"])


@pytest.mark.parametrize(
    ("budget", "tier", "layout"),
    [
        (Budget(200 * MIB), "host", "replicated"),
        (Budget(50 * MIB), "disk", "replicated"),
        (Budget(70 * MIB, local=1, world=2), "host", "distributed"),
        (Budget(50 * MIB, 110 * MIB), "device", "replicated"),
        (Budget(200 * MIB, 50 * MIB), "pinned", "replicated"),
        (Budget(200 * MIB, 50 * MIB, can_pin=False), "host", "replicated"),
        (Budget(200 * MIB, 70 * MIB, local=2, world=2), "device", "distributed"),
        (Budget(200 * MIB, 70 * MIB, local=2, world=2, peer_access=True), "device", "chunked"),
    ],
)
def test_features_take_the_nearest_place_that_holds_them(budget, tier, layout):
    place = plan(EDGES, {"x": Part(100 * MIB, stored=True)}, budget).attributes["x"]
    assert (place.tier, place.layout) == (tier, layout)


@pytest.mark.parametrize(
    ("memory", "features", "edges_tier", "features_tier"),
    [
        (10, 0, "host", None),
        (9, 0, "disk", None),
        (9, 2, "disk", "host"),
        (9, 100, "disk", "disk"),
        (11, 100, "disk", "disk"),
        (12, 100, "host", "disk"),
    ],
)
def test_edges_go_to_disk_when_they_leave_no_room(memory, features, edges_tier, features_tier):
    parts = {"x": Part(features * MIB, stored=True)} if features else {}
    found = plan(EDGES, parts, Budget(memory * MIB))
    assert (found.topology.tier, found.backend) == (edges_tier, "cpu")
    assert (found.topology.cache > 0) == (edges_tier == "disk")
    assert [place.tier for place in found.attributes.values()] == [features_tier] * len(parts)


def test_edges_that_fit_neither_the_gpu_nor_memory_are_sampled_by_the_cpu():
    assert plan(EDGES, {}, Budget(10 * MIB, 5 * MIB)).topology.tier == "pinned"
    assert plan(EDGES, {}, Budget(9 * MIB, 5 * MIB)).topology.tier == "disk"


def test_offsets_that_do_not_fit_are_an_error():
    with pytest.raises(InputError, match=r"offsets.*need 1 MiB.*budget is 512 KiB"):
        plan(EDGES, {}, Budget(MIB // 2))


def test_a_conversion_is_one_processs_own():
    rows, budget = Part(100 * MIB, stored=True), Budget(70 * MIB, 1000 * MIB, world=2)
    assert place_converted(rows, EDGES, budget).tier == "disk"
    assert place_converted(rows, EDGES, Budget(110 * MIB)) == Place("host")


@pytest.mark.parametrize(
    ("budget", "tier"),
    [(Budget(0, 10), "device"), (Budget(20, 9), "host"), (Budget(19, 9), "disk")],
)
def test_written_rows_go_down_a_tier_when_they_must(budget, tier):
    assert place_written(10, budget) == Place(tier)


@given(SIZES, SIZES, st.none() | SIZES, st.sampled_from([1, 2, 4]))
def test_every_alternative_fits(nbytes, spare, gpu_spare, ranks):
    gpu_memory = gpu_spare and EDGES.nbytes + gpu_spare
    budget = Budget(EDGES.nbytes + spare, gpu_memory, local=ranks, world=ranks, peer_access=True)
    places = alternatives(nbytes, EDGES, budget)
    assert places and len(set(places)) == len(places)
    for place in places:
        own = nbytes if place.layout == "replicated" else nbytes // ranks
        on_gpu = {"device": own + place.cache, "pinned": place.cache}.get(place.tier, 0)
        on_host = (place.tier in ("host", "pinned")) * nbytes
        on_host += (place.tier in ("host", "disk")) * place.cache * ranks
        assert on_gpu <= (gpu_spare or 0) and on_host <= spare + ranks


def test_a_cache_yields_to_a_window_only_where_there_is_one():
    rows, budget = {"x": Part(1000 * MIB, stored=True)}, Budget(110 * MIB)
    assert plan(EDGES, rows, budget).attributes["x"].cache == 10 * MIB
    assert plan(EDGES, rows, budget.for_part()).attributes["x"].cache == 60 * MIB


def test_a_cache_of_lists_makes_room_for_a_table_that_came_with_its_own():
    found = plan(EDGES, {}, Budget(9 * MIB))
    assert (found.topology.cache, found.queue_bytes) == (6 * MIB, 2 * MIB)
    less, none = found.without(4 * MIB), found.without(9 * MIB)
    assert (less.topology.cache, less.queue_bytes) == (3 * MIB, MIB)
    assert (none.topology.cache, none.queue_bytes) == (0, 0)
