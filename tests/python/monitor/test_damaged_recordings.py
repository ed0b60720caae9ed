"""Whatever a recording holds, it is read or refused with a message."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.monitor.document import document_of
from stoker.monitor.readings import Gpu, Host, MigDevice, NvLink, Peer, Process, Snapshot
from stoker.monitor.recording import snapshot_in
from stoker.monitor.screen import Screen
from stoker.runtime.errors import InputError

GPU = Gpu(
    0,
    values={"memory.used": 9.5},
    processes=[Process(7, arguments=["python"])],
    mig_devices=[MigDevice(0, values={"memory.used": 2})],
    nvlinks=[NvLink(0, True)],
    peers=[Peer(1)],
)
SNAPSHOT = Snapshot([GPU], time=1766690000, host=Host({"cpu.cores": 2}, [50.0], [Process(7)]))
LINE = json.dumps(SNAPSHOT.to_dict())


def recording(path, line=LINE, row="1766690000,0,9"):
    path.write_text(f"# stoker recording, format 1\ntimestamp,index,memory.used\n#{line}\n{row}\n")
    return path


def test_a_snapshot_comes_back_as_it_was():
    assert snapshot_in(f"#{LINE}") == SNAPSHOT


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"peers": [', '"peers": ' + "[" * 2000, "nested too deeply"),
        ('"peers": [', '"peers": [' + '{"a":' * 2000, "nested too deeply"),
        ('"pid": 7', '"pid": "7"', "gpus[0].processes[0].pid is not an integer"),
        ('"pid": 7', '"pid": ' + "7" * 5000, "no snapshot"),
        ('"pid": 7, ', "", "lacks the key 'pid'"),
        ('"pid"', '"id"', "unknown key 'id'"),
        ('["python"]', "[5]", "arguments[0] is not text"),
        ('"name": null', r'"name": "\ud800"', "name is not text"),
        ("9.5", "NaN", "is not a number"),
        ("9.5", "1e308", "is not a number"),
        ("1766690000", "1e18", "is not a time"),
        ('"ready"', '"steady"', "'steady' is not a state"),
    ],
    ids=range(12),
)
def test_a_bad_snapshot_is_refused(cli, tmp_path, old, new, message):
    path = recording(tmp_path / "run.csv", LINE.replace(old, new, 1))
    status, _, err = cli("gpus", "--from", path)
    assert status == 2 and "run.csv" in err and message in err


@pytest.mark.parametrize("row", ["1766690000,0,1e39", "1e300,0,9", ",0,9", "nan,0,9"])
def test_a_number_out_of_range_is_refused(cli, tmp_path, row):
    status, _, err = cli("gpus", "--json", "--from", recording(tmp_path / "run.csv", row=row))
    assert status == 2 and "line 4" in err


def places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)


@settings(max_examples=200)
@given(st.data(), SCALARS | st.lists(SCALARS, max_size=1) | st.fixed_dictionaries({"a": SCALARS}))
def test_a_snapshot_that_is_taken_can_be_shown(data, value):
    document = json.loads(LINE)
    holder, key = data.draw(st.sampled_from(list(places_in(document))))
    holder[key] = value
    try:
        snapshot = snapshot_in(f"#{json.dumps(document)}")
    except InputError:
        return
    json.dumps(document_of(snapshot), allow_nan=False)
    assert Screen(colour=False).draw(snapshot, 80)
