import pytest

from oracles import stores


class Importer:
    """Runs `stoker import` in a temporary folder."""

    def __init__(self, cli, folder):
        self._cli, self._folder = cli, folder

    def file(self, name, content):
        path = self._folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def __call__(self, *arguments, **sets):
        status, _, notes = self._cli("import", *arguments, "--out", "g.stoker", "--force")
        assert status == 0, notes
        graph = stores.read(self._folder / "g.stoker", **sets)
        graph.notes = notes
        return graph

    def error(self, *arguments):
        status, output, error = self._cli("import", *arguments, "--out", "refused.stoker")
        assert (status, output) == (2, "")
        assert not list(self._folder.glob("*refused*"))
        return error[error.index("stoker: ") :]


@pytest.fixture
def importer(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Importer(cli, tmp_path)
