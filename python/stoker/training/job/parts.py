"""The refusal of a graph in parts. It needs no torch, so it comes at once."""

from stoker.runtime.errors import InputError
from stoker.store.parts import is_partition


def require_whole(graph: str, what: str, remedy: str = "give") -> None:
    if is_partition(graph):
        raise InputError(
            f"{what} needs a whole graph, but {graph} is in parts; {remedy} the store that they "
            "were made from"
        )
