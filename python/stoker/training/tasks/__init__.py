"""The tasks that `--task` can name, a file each. They are imported late, since they need torch."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from stoker.runtime.errors import InputError
from stoker.training.settings import Settings

if TYPE_CHECKING:
    from stoker.training.tasks.base import Task

TASKS = {"node": "NodePrediction", "link": "LinkPrediction", "relational": "RelationalPrediction"}
"""Each task's class, by the name of its file."""


def task_named(name: object) -> "type[Task]":
    if not isinstance(name, str) or name not in TASKS:
        raise InputError(f"--task is {name!s:.200}, but must be one of {', '.join(TASKS)}")
    return cast("type[Task]", resolve_name(f"{__name__}.{name}:{TASKS[name]}"))


def task_of(given: Mapping[str, Any]) -> "type[Task]":
    """The one that these settings ask for: that of `--task`, or a variant of it."""
    name = given.get("task", Settings.task)
    if name == "link" and given.get("by_time"):
        return cast("type[Task]", resolve_name(f"{__name__}.events:EventPrediction"))
    return task_named(name)
