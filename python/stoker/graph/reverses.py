"""Which edge types may hold the reverses of another's edges."""

from stoker.graph.sets import EdgeType


def reverse_types(edge_type: EdgeType, edge_types: list[EdgeType]) -> list[EdgeType]:
    """Its partner by PyG's `rev_` prefix, or itself, or else all unpaired types that lead back."""

    def partners(name: EdgeType) -> list[EdgeType]:
        relations = {f"rev_{name[1]}", name[1].removeprefix("rev_")} - {name[1]}
        return [t for t in edge_types if t[::-2] == name[::2] and t[1] in relations]

    if named := partners(edge_type):
        return named
    if edge_type[0] == edge_type[2]:
        return [edge_type]
    return [t for t in edge_types if t[::-2] == edge_type[::2] and not partners(t)]


def directions(name: EdgeType, predicted: EdgeType) -> list[int]:
    """How edges of this type can join the ends of a predicted one: 1 along it, -1 against it.

    Names cannot tell which types mirror or repeat each other, so any of these may give it away.
    """
    return [step for step in (1, -1) if name[::2] == predicted[::2][::step]]
