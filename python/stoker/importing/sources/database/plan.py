"""A schema in terms of the tables' own columns, checked before any table is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.missing import AMONG_NUMBERS, sql_list
from stoker.importing.readers import Table, integer_of
from stoker.importing.sources.database.schema import Reference, TableSchema
from stoker.runtime.errors import InputError


@dataclass(eq=False)
class Plan:
    """A table's columns by their use. DuckDB keeps those of `joined` as c0, c1 and so on."""

    name: str
    number: int
    head: Table
    key: list[int]
    time: int | None
    categorical: list[int]
    ignored: list[int]
    joined: set[int]
    links: list["Link"] = field(default_factory=list)
    timing: "Link | None" = None
    """The one that gives each row the time of the row that it refers to."""

    @property
    def rows(self) -> str:
        """DuckDB's table of all rows."""
        return f"rows{self.number}"

    @property
    def nodes(self) -> str:
        """That of the rows that are kept, whose order numbers the nodes."""
        return f"nodes{self.number}"

    @property
    def time_name(self) -> str | None:
        if self.timing:
            return f"{self.timing.parent.name}.{self.timing.parent.time_name}"
        return None if self.time is None else self.head.names[self.time]

    def find(self, names: Sequence[str], purpose: str) -> list[int]:
        return [self.head.column(name, f"the {purpose}") for name in names]


@dataclass(frozen=True, order=True)
class Link:
    """`columns` of the child's rows hold the values of `to` in one of the parent's."""

    columns: tuple[int, ...]
    parent_name: str
    to: tuple[int, ...]
    child: Plan = field(compare=False)
    parent: Plan = field(compare=False)

    @property
    def name(self) -> str:
        return "_".join(self.child.head.names[column] or str(column) for column in self.columns)

    def values(self, job: Job) -> list[str]:
        """SQL for the child's columns, once the parent's rows are loaded.

        Where the parent has integers, 7.0 is 7 and NULL or NA is a null, as exports write them.
        """

        def value(own: str, theirs: str) -> str:
            if job.count(
                f"{self.parent.rows} WHERE {theirs} <> '' AND {integer_of(theirs)} IS NULL"
            ):
                return own
            is_null = f"lower({own}) IN {sql_list(AMONG_NUMBERS)}"
            return f"if({is_null}, NULL, regexp_replace({own}, '\\.0+$', ''))"

        return [value(f"c{own}", f"c{to}") for own, to in zip(self.columns, self.to, strict=True)]


def make_plans(
    job: Job, schemas: Mapping[str, TableSchema], heads: Mapping[str, Table]
) -> list[Plan]:
    """Each comes after the one that gives it its times."""
    plans = {}
    for number, (name, schema) in enumerate(schemas.items()):
        plan = plans[name] = Plan(name, number, heads[name], [], None, [], [], set())
        plan.key, plan.ignored = plan.find(schema.key, "key"), plan.find(schema.ignore, "ignored")
        listed = plan.find(schema.categorical, "categorical column")
        plan.categorical = [column for column in listed if column not in plan.ignored]
        plan.time = plan.find([schema.time], "time")[0] if schema.time else None
        plan.joined.update(plan.key)
    for name, plan in plans.items():
        links = (_link(job, plan, reference, plans) for reference in schemas[name].references)
        plan.links = sorted(set(filter(None, links)))
        if time_from := schemas[name].time_from:
            plan.timing = _timing(plan, time_from)
    before = {plan: [plan.timing.parent] if plan.timing else [] for plan in plans.values()}
    try:
        ordered = list(TopologicalSorter(before).static_order())
    except CycleError as error:
        names = " and ".join(quoted(plan.name) for plan in error.args[1][1:])
        raise InputError(f"time_from goes round in a circle, through {names}") from None
    for plan in ordered:
        _check(job, plan)
    return ordered


def _link(job: Job, child: Plan, reference: Reference, plans: Mapping[str, Plan]) -> Link | None:
    columns = child.find(reference.columns, "foreign key")
    child.joined.update(columns)
    title = f"{child.head.path}: {child.head.listing(columns)} refers to {quoted(reference.table)}"
    if (parent := plans.get(reference.table)) is None:
        job.note(f"{title}, which is left out, and so gives no edges.")
        return None
    to = parent.find(reference.to, "referenced column") or parent.key
    if len(to) != len(columns):
        raise InputError(
            f"{title}, whose key has {len(to)} columns; in --schema, give that table its key, or "
            "this reference its `to`"
        )
    parent.joined.update(to)
    own, theirs = zip(*sorted(zip(columns, to, strict=True)), strict=True)
    return Link(own, parent.name, theirs, child, parent)


def _timing(plan: Plan, time_from: str) -> Link:
    links = [link for link in plan.links if link.name.casefold() == time_from.casefold()]
    if len(links) != 1 or plan.time is not None:
        raise InputError(
            f"time_from of {quoted(plan.name)} is {quoted(time_from)}, but must name one of its "
            f"references, {[link.name for link in plan.links]}, and stand in the place of time"
        )
    return links[0]


def _check(job: Job, plan: Plan) -> None:
    head = plan.head
    if taken := [column for column in plan.categorical if column in (*plan.joined, plan.time)]:
        raise InputError(
            f"{head.path}: {head.title(taken[0])} is a key or the time, and so cannot be "
            "categorical; name the others as TABLE.COLUMN"
        )
    if plan.timing and not (plan.timing.parent.timing or plan.timing.parent.time is not None):
        raise InputError(
            f"time_from of {quoted(plan.name)} leads to {quoted(plan.timing.parent_name)}, which "
            "has no time"
        )
    timed = [link for link in plan.links if link.parent.time_name]
    if timed and not plan.time_name:
        job.note(
            f"{head.path} has no time, so its rows count as always known, even before the rows of "
            f"{quoted(timed[0].parent_name)} that they refer to. If they are not, give it "
            f'time_from = "{timed[0].name}" in --schema.'
        )
