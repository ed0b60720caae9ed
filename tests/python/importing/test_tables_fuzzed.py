"""Generated and damaged files: each gives the values that were written, or one InputError."""

import csv
import io
import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.importing.job import start_job
from stoker.importing.readers import TextOptions, lines, open_table
from stoker.runtime.errors import InputError
from stoker.runtime.progress import silent


@pytest.fixture
def read(tmp_path):
    """Gives a file's columns as ids, having read them in the other ways too."""

    def columns_of(content, **options):
        (tmp_path / "table").write_bytes(content)
        table = open_table(job, tmp_path / "table", TextOptions(**options))
        columns = range(len(table.names))
        vectors, ids = table.vectors(columns), [*map(table.id, columns)]
        blocks = [found for _, (found, _) in table.scan(lambda b: (b.fetch(ids), vectors.read(b)))]
        return [np.concatenate(parts).tolist() for parts in zip(*blocks, strict=True)]

    with start_job(tmp_path, 2**29, silent, lambda note: None) as job:
        yield columns_of


NAMES = st.text(' \t\n,;"#é', max_size=4).flatmap(lambda s: st.sampled_from([s + "a", "a" + s]))


@settings(max_examples=30)
@given(
    rows=st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t "),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
    block_bytes=st.integers(50, 70),
)
def test_what_python_writes_comes_back(read, rows, delimiter, end, encoding, block_bytes):
    text, rows = io.StringIO(), [("a", "b")] * 8 + rows
    csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=csv.QUOTE_ALL).writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        columns = read(text.getvalue().encode(encoding), encoding=encoding, header=False)
    assert list(zip(*columns, strict=True)) == rows


TEXTS = [
    b'from,to,w\na,b,1.5\n"c\nd",e,2\n',
    b"Title\n\n# a b c\n1;2;0,5\n3;4;1\n",
    b"1 2 {'weight': 4, 'c': 'red'}\n2 3 {'weight': 1}\n",
]


def test_damaged_text_never_crashes(read):
    draw, outcomes = random.Random(0), set()
    for text in map(bytearray, TEXTS * 25):
        for place in draw.sample(range(len(text)), 3):
            text[place : place + draw.randrange(3)] = [draw.choice(b" \t\n\r,;\"'#{}0\x1c")]
        try:
            outcomes.add(bool(read(text)))
        except InputError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_rows_of_spaces_or_half_a_dict_are_faults(importer):
    assert "empty ids" in importer.error(importer.file("e.csv", '" "," "\n1,2\n3,4\n'))
    cut = importer.file("e.txt", "1 2 {'weight': 4}\n2weight': 1}")
    assert "ragged rows, without 3 columns: 1." in importer.error(cut)


def test_text_that_a_decoder_holds_back_is_treated_like_the_rest(read):
    assert read(b"1,2\r3,4\r", encoding="idna") == [["1", "3"], ["2", "4"]]
    with pytest.raises(InputError, match="is not utf-8 text"):
        read(b"1,2\n3,\xc3")


def test_damaged_statistics_do_not_abort_the_process(read):
    file = io.BytesIO()
    pq.write_table(pa.table({"a": [1, 2]}), file, store_schema=False)
    whole = file.getvalue()
    optional = b"\x25\x02\x18\x01a"  # in the schema; made required, it no longer fits them
    assert whole.count(optional) == 1
    with suppress(InputError):
        read(whole.replace(optional, b"\x25\x00\x18\x01a"))
    assert read(whole) == [["1", "2"]]
