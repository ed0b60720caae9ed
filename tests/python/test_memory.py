import tempfile
from pathlib import Path

import pytest
import torch

from stoker import InputError, Table
from stoker.runtime import memory
from stoker.runtime.memory import available_memory, format_size, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        (0, 0),
        (4e9, 4 * 10**9),
        ("512", 512),
        ("1.5 KiB", 1536),
        ("2GB", 2 * 10**9),
        ("2g", 2 << 30),
    ],
)
def test_sizes_are_read(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "-1", "1,5GiB", "GiB", "3 pages", float("inf"), "9" * 400])
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match="--memory is"):
        parse_size(text, "--memory")


def test_sizes_are_shown():
    assert [format_size(n) for n in (999, 1536, 57 * 10**9)] == ["999 B", "1.5 KiB", "53.1 GiB"]


@pytest.mark.parametrize(
    ("membership", "mount", "limit", "unlimited", "used"),
    [
        ("0::/a/b", "", "memory.max", "max", "anon"),
        ("4:memory:/a/b", "memory", "memory.limit_in_bytes", str(2**63), "total_rss"),
    ],
)
def test_a_parent_cgroups_limit_counts(tmp_path, membership, mount, limit, unlimited, used):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{membership}\n")
    for group, size in (("a", "5000"), ("a/b", unlimited)):
        folder = tmp_path / "sys/fs/cgroup" / mount / group
        folder.mkdir(parents=True)
        (folder / limit).write_text(f"{size}\n")
        (folder / "memory.stat").write_text(f"file 3000\n{used} 1200\n")
    assert available_memory(tmp_path) == 3800


@pytest.mark.parametrize(
    ("membership", "limit", "used", "free"),
    [
        ("0::/", "memory.max", {"anon": 1, "file": 6, "shmem": 6}, 1),
        ("0::/", "memory.high", {"anon": 1, "file": 3, "pagetables": 1, "sock": 1}, 5),
        ("4:memory:/", "memory/memory.limit_in_bytes", {"total_rss": 1, "total_shmem": 6}, 1),
    ],
)
def test_what_cannot_be_dropped_is_not_free(tmp_path, membership, limit, used, free):
    limit = tmp_path / "sys/fs/cgroup" / limit
    for file, text in {
        tmp_path / "proc/self/cgroup": membership,
        limit: str(8 << 20),
        limit.with_name("memory.stat"): "".join(f"{k} {n << 20}\n" for k, n in used.items()),
    }.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    assert available_memory(tmp_path) == free << 20


def test_rows_for_the_disk_never_go_to_a_tmpfs(monkeypatch):
    def files_on(device):
        folder = Path("/proc/self/fd")
        return sum(file.exists() and file.stat().st_dev == device for file in folder.iterdir())

    in_memory = Path("/dev/shm").stat().st_dev
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    before, rows = files_on(in_memory), torch.rand(100, 8)
    table = Table(rows, location="disk")
    assert files_on(in_memory) <= before and torch.equal(table.gather(torch.arange(100)), rows)
    assert memory.folder_on_disk(Path("/dev/shm")).stat().st_dev != in_memory

    monkeypatch.setattr(memory, "_LARGE_TEMPORARY_FILES", Path("/dev/shm"))
    with pytest.raises(InputError, match="/dev/shm is a tmpfs, which is memory; set TMPDIR"):
        Table(rows, location="disk")
