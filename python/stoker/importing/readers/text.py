"""Delimited text tables, whose every block is held to the layout of the first rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from stoker.importing.faults import Faults
from stoker.importing.readers import lines
from stoker.importing.readers.base import Block, T
from stoker.importing.readers.lines import Lines
from stoker.importing.readers.text_block import TextBlock
from stoker.importing.readers.text_layout import TextLayout


class TextTable(TextLayout):
    _block = TextBlock

    def scan(
        self, work: Callable[[Block], T], columns: Sequence[int] | None = None
    ) -> Iterator[tuple[Block, T]]:
        def attempt(piece: Lines) -> tuple[TextBlock, list[T]]:
            block = self._block(self, piece)
            return block, [block.attempt(work)] if block.num_rows else []

        pieces = (p.start_at(self._first_line) for p in lines.read_lines(self.path, self.options))
        passed_over = Counter[str]()
        self.faults = Faults(str(self.path))
        with self.job.progress(f"Reading {self.path.name}", self.path.stat().st_size) as advance:
            whole = lines.whole_rows(self.path, pieces, self.dialect)
            for block, results in self.job.map(attempt, whole):
                passed_over += block.account()
                advance(block.piece.file_bytes)
                yield from ((block, result) for result in results)
        self.faults.check()
        for kind, count in passed_over.items():
            self.job.note(f"{self.path}: {kind}: {count:,}.")
