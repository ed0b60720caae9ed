"""The description of a store that `info`, `generate` and `import` end with."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text

from stoker.cli.output import print_json, progress, stderr, stdout
from stoker.monitor.text import printable
from stoker.runtime.memory import format_size

_CLASSES_SHOWN = 7
_DEGREES_SHOWN = 8  # edge types; the JSON has all
_DEGREES = "min {min:,}, median {median:,}, mean {mean:,.1f}, p90 {p90:,}, p99 {p99:,}, max {max:,}"


def print_summary(path: Path, *, as_json: bool, verify: bool = False) -> None:
    from stoker.store.summary import summary_of

    summary = summary_of(path, progress if verify else None)
    if verify:
        stderr.print("Every array matches its checksum.")
    if as_json:
        print_json(summary)
        return
    for label, value in [("Store", f"{path} ({format_size(summary['bytes'])})"), *_rows(summary)]:
        stdout.print(Text.assemble((f"{label:13} ", "bold"), printable(value)))


def _rows(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    named = len(summary["node_sets"]) > 1 or len(summary["edge_sets"]) > 1
    for nodes in summary["node_sets"]:
        yield "Nodes", f"{nodes['num_nodes']:,}" + (f" of type {nodes['name']}" if named else "")
        yield "  features", _features(nodes)
        if nodes["label_kind"] == "number":
            yield "  label", "a number"
        elif nodes["label_kind"] or not named:
            yield "  labels" if nodes["label_kind"] == "multi" else "  classes", _classes(nodes)
        if nodes["times"]:
            yield "  times", " to ".join(nodes["times"])
        if nodes["splits"]:
            yield "  splits", ", ".join(f"{name} {n:,}" for name, n in nodes["splits"].items())
        yield from _arrays(nodes["attributes"])
    for edges in summary["edge_sets"]:
        kind = f" of type {', '.join(edges['type'])}" if named else ""
        yield "Edges", f"{edges['num_edges']:,}{kind} ({format_size(edges['bytes'])})"
        if len(summary["edge_sets"]) <= _DEGREES_SHOWN:
            yield "  in-degree", _DEGREES.format(**edges["in_degree"])
            yield "  no in-edge", f"{edges['in_degree']['zero']:,} nodes"
        if edges["num_features"]:
            yield "  features", _features(edges)
        if edges["times"]:
            yield "  times", " to ".join(edges["times"])
        yield from _arrays(edges["attributes"])
    for part in summary["parts"]:
        yield f"Part {part['index']} of {part['count']}", _part(part)
    if parts := summary["parts"]:
        if elsewhere := parts[0]["count"] - len(parts):
            yield "Elsewhere", f"{elsewhere} of the {parts[0]['count']} parts"
        yield "Partition", parts[0]["identity"]


def _part(part: dict[str, Any]) -> str:
    rows, edges = part["held_rows"] - part["own_nodes"], part["held_edges"] - part["own_edges"]
    return (
        f"{part['own_nodes']:,} nodes ({part['own_train']:,} to train), {part['own_edges']:,} "
        f"edges; replicas of {rows:,} rows and {edges:,} edges ({format_size(part['bytes'])})"
    )


def _features(part: dict[str, Any]) -> str:
    fields = [
        f for a in part["attributes"].values() if a["role"] == "features" for f in a["fields"]
    ]
    counts = {
        "categorical": sum(field["kind"] == "category" for field in fields),
        "of dates": sum(field["kind"] == "date" for field in fields),
        "with gaps": sum(field["width"] for field in fields if field["gaps"]),
    }
    details = ", ".join(f"{count:,} {noun}" for noun, count in counts.items() if count)
    return f"{part['num_features']:,}" + (f" ({details})" if details else "")


def _classes(nodes: dict[str, Any]) -> str:
    sizes = [f"{name} ({size:,})" for name, size in nodes["classes"].items()]
    if len(sizes) > _CLASSES_SHOWN:
        sizes[_CLASSES_SHOWN - 3 : -1] = ["..."]
    return f"{nodes['num_classes']:,}" + (f": {', '.join(sizes)}" if sizes else "")


def _arrays(attributes: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for index, (name, array) in enumerate(attributes.items()):
        stored = f" as {array['stored_as']}" if array["stored_as"] != array["dtype"] else ""
        size = format_size(array["bytes"])
        description = f"{name}: {array['dtype']} {array['shape']}{stored} ({size})"
        description += ", and an ordered copy" if array["ordered"] else ""
        yield "" if index else "  arrays", description
