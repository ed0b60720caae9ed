import json

import pytest


@pytest.fixture
def saved(tmp_path):
    """Writes text to a file, and gives its path."""

    def saved(text):
        (tmp_path / "saved").write_text(text)
        return tmp_path / "saved"

    return saved


@pytest.fixture
def verdict(cli, saved):
    """What `stoker doctor --json` says of a file with this text."""

    def verdict(text, *options):
        status, out, err = cli("doctor", "--json", saved(text), *options)
        assert status == 0, err
        return json.loads(out)

    return verdict
