"""Whose code a class is made of."""

from collections.abc import Iterable


def is_stokers(kind: type) -> bool:
    """Such a class needs neither taking over nor an excuse, though its base is PyG's."""
    return any(base.__module__.startswith("stoker.") for base in kind.__mro__)


def replaced_method(kind: type, names: Iterable[str]) -> str | None:
    """One of these methods of PyG's class that the script has put its own code in the place of."""
    for name in names:
        if (method := getattr(kind, name, None)) is not None:
            # Not by `__module__`, which `functools.wraps` copies. The profiler wraps some too.
            home = getattr(method, "__globals__", {}).get("__name__", "")
            if not home.startswith(("torch_geometric.", "stoker.")):
                return name
    return None
