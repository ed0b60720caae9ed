"""Which column of a node table holds the ids, and whether they are fit to be ids."""

import re
from collections.abc import Collection
from enum import IntEnum

from stoker.importing.faults import quoted
from stoker.importing.missing import MARKERS, is_marker, missing_flag, sql_list
from stoker.importing.names import counts_rows, integers_of, names_row_index, words_of
from stoker.importing.readers import Block, Table, integer_of
from stoker.runtime.errors import InputError

_TOTALS = re.compile(r"((grand )?totals?|sum|average):?", re.IGNORECASE)
_MOST_RIVALS = 8
_DISTINCT = 0.9  # a column of ids may have a few mistakes
_LONG_COUNT = 20  # rows; a measurement may rise by one for a few


class _Name(IntEnum):
    ROW_INDEX = 0
    PLAIN = 1
    SOME_ID = 2  # paper_id
    THE_ID = 3  # id, node, node_id


class NodeIds:
    """Loads the ids into the database table `nodes(id)`, as text.

    Unless the user chose their column, its rivals are loaded too. Edges that used a rival with
    other values would be refused, but one with the same values in another order would put every
    node's data on another node.
    """

    def __init__(
        self,
        table: Table,
        wanted: str | None,
        taken: Collection[int],
        missing: tuple[str, ...] | None,
    ) -> None:
        self._table, self._missing = table, missing
        self._rivals: list[int] = []
        if wanted is None:
            filled = table.filled_columns()
            free = [column for column in filled if column not in taken] or filled
            indexes = [column for column in table.index if column in free]
            self.column = indexes[0] if len(indexes) == 1 else free[0]
            rivals = [c for c in free if c != self.column and self._could_rival(c)]
            self._rivals = sorted(rivals, key=lambda c: -_name_of(table, c))[:_MOST_RIVALS]
        else:
            self.column = table.column(wanted, "--id")
        self.columns = [self.column, *self._rivals]
        self.absent = self._absent(table.id(self.column))
        """SQL for whether a row has no id."""
        rivals_sql = "".join(f", rival{column} VARCHAR" for column in self._rivals)
        table.job.query(f"CREATE TABLE nodes (id VARCHAR{rivals_sql})")

    def load(self, block: Block) -> None:
        table = self._table
        block.insert("nodes", [table.id(self.column), *map(table.text, self._rivals)])

    def finish(self) -> int:
        """Check the ids, drop those that `--missing` lists, and return how many are left."""
        job, path = self._table.job, self._table.path
        for column in self._rivals:
            self._refuse_rival(column)
        if self._missing is None:
            self._refuse_totals()
        elif dropped := job.count(f"nodes WHERE {self._absent('id')}"):
            job.note(f"{path}: rows dropped because their id is missing: {dropped:,}.")
            job.query(
                f"ALTER TABLE nodes RENAME TO listed; CREATE TABLE nodes AS SELECT id FROM listed "
                f"WHERE NOT {self._absent('id')}; DROP TABLE listed"
            )
        if self._missing != ():
            self._refuse_markers()
        self._refuse_repeats()
        if not (count := job.count("nodes")):
            raise InputError(f"{path} has no row with an id; choose another column with --id")
        return count

    def _absent(self, id_sql: str) -> str:
        return f"(coalesce({id_sql}, '') IN {sql_list(('', *(self._missing or ())))})"

    def _could_rival(self, column: int) -> bool:
        table = self._table
        own, other = _name_of(table, self.column), _name_of(table, column)
        if min(other, _Name.SOME_ID) < min(own, _Name.SOME_ID):
            return False
        if own < other == _Name.THE_ID:
            return True
        values = _values(table, column)
        if not values or len(set(values)) < _DISTINCT * len(values):
            return False
        return (other > own and other >= _Name.SOME_ID) or (
            integers_of(values) is not None and integers_of(_values(table, self.column)) is not None
        )

    def _refuse_rival(self, column: int) -> None:
        table, job, rival = self._table, self._table.job, f"rival{column}"
        if not job.count(f"nodes WHERE id IS DISTINCT FROM {rival}"):
            return
        own, other = _name_of(table, self.column), _name_of(table, column)
        shared = job.count(f"nodes WHERE id IN (SELECT {rival} FROM nodes)")
        better_named = own < _Name.SOME_ID <= other
        if (better_named and (shared or own == _Name.ROW_INDEX)) or 2 * shared >= job.count(
            "nodes"
        ):
            first = table.title(self.column)
            if own == _Name.ROW_INDEX or counts_rows(_values(table, self.column)):
                first += ", which may be only a row index,"
            raise InputError(
                f"{table.path}: the ids could be in {first} or in {table.title(column)}; "
                "choose with --id"
            )

    def _refuse_markers(self) -> None:
        job, marker = self._table.job, f"lower(id) IN {sql_list(MARKERS)}"
        texts, counts = job.query(f"SELECT id, count(*) FROM nodes WHERE {marker} GROUP BY id")
        if len(texts) and job.count(f"nodes WHERE {integer_of('id')} IS NULL") == counts.sum():
            raise InputError(
                f"{self._table.path}: marks for a missing value among integer ids: "
                f"{counts.sum():,}, such as {quoted(min(texts))}. Add "
                f"{missing_flag([*(self._missing or ()), *sorted(texts)])} to drop those rows, or "
                "--missing '' if they are ids"
            )

    def _refuse_totals(self) -> None:
        job = self._table.job
        for last in job.query("SELECT id FROM nodes ORDER BY rowid DESC LIMIT 1")[0]:
            if _TOTALS.fullmatch(last):
                raise InputError(
                    f"{self._table.path}: its last row, {quoted(last)}, may be a row of totals. "
                    f"Add {missing_flag([last])} to drop it, or --missing '' if it is a node"
                )

    def _refuse_repeats(self) -> None:
        ids, times, total = self._table.job.query(
            "SELECT id, times, count(*) OVER () AS total FROM (SELECT id, count(*) AS times, "
            "min(rowid) AS place FROM nodes GROUP BY id HAVING times > 1) ORDER BY place LIMIT 1"
        )
        if len(ids):
            raise InputError(
                f"{self._table.path}: repeated node ids: {total[0]:,}. The first is "
                f"{quoted(ids[0])}, which has {times[0]:,} rows; give each node one row, or choose "
                "another column with --id"
            )


def identifies_rows(table: Table, column: int) -> bool:
    """Whether a column is a row index or another id, which says nothing about its node."""
    name = _name_of(table, column)
    if name in (_Name.ROW_INDEX, _Name.THE_ID):
        return True
    return column == 0 and len(table.sample) >= _LONG_COUNT and counts_rows(_values(table, 0))


def _name_of(table: Table, column: int) -> _Name:
    name = table.names[column]
    if not name:
        return _Name.ROW_INDEX if any(table.names) else _Name.PLAIN
    words = words_of(name)
    if "".join(words) in ("id", "node", "nodeid", "vertex", "vertexid"):
        return _Name.THE_ID
    if names_row_index(name) or (name == "X" and column == 0):  # as R reads its row names back
        # `row` and `index` name measurements too.
        values = _values(table, column)
        numbered = integers_of(values) is not None and len(set(values)) == len(values)
        if numbered or words[:1] == ["unnamed"]:
            return _Name.ROW_INDEX
    return _Name.SOME_ID if words[-1:] == ["id"] else _Name.PLAIN


def _values(table: Table, column: int) -> list[str]:
    return [row[column] for row in table.sample if row[column] and not is_marker(row[column])]
