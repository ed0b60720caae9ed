"""A PostgreSQL server of our own, which listens only on a socket in a private folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

# Its owner may connect freely, and every other role needs its password.
_ACCESS = "local all owner trust\nlocal all all scram-sha-256\n"
_SETTINGS = "listen_addresses=", "fsync=off", "shared_buffers=8MB", "TimeZone=Asia/Tokyo"


def programs():
    """The folder in STOKER_POSTGRES, or else on the path, that holds the server; or None."""
    found = shutil.which("initdb", path=os.environ.get("STOKER_POSTGRES"))
    return found and Path(found).absolute().parent


class Server:
    def __init__(self, folder):
        self.folder = folder

    def url(self, database, user="owner"):
        return f"postgresql://{user}@{quote(str(self.folder), safe='')}:5432/{database}"

    def run(self, database, script):
        command = [programs() / "psql", "-XqAtv", "ON_ERROR_STOP=1", self.url(database)]
        done = subprocess.run(command, input=script, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextmanager
def running():
    # The server refuses to run as root, and a socket's path must be short.
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="pg", dir="/tmp") as name:
        folder, home = Path(name), programs()
        if user:
            os.chown(folder, user["user"], user["group"])
            if not _is_open_to_all(home):
                raise PermissionError(
                    f"the server cannot run as root, and only root may enter {home}"
                )
        data, common = folder / "data", {"cwd": folder, "stdout": subprocess.DEVNULL, **user}
        create = [home / "initdb", "-D", data, "-U", "owner", "-A", "reject", "-E", "UTF8"]
        subprocess.run([*create, "--no-locale", "--no-sync"], check=True, **common)
        (data / "pg_hba.conf").write_text(_ACCESS)
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        with (folder / "log").open("w") as log:
            command = [home / "postgres", "-D", data, "-k", folder, "-p", "5432", *settings]
            server = subprocess.Popen(command, stderr=log, **common)
        try:
            ready = [home / "pg_isready", "-q", "-h", folder, "-p", "5432", "-U", "owner"]
            while subprocess.run(ready).returncode:
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.05)
            yield Server(folder)
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


def _is_open_to_all(folder):
    return all(part.stat().st_mode & 1 for part in (folder, *folder.parents))
