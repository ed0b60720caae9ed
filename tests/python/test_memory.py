import pytest

from stoker import InputError
from stoker.memory import available_memory, format_size, parse_size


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


@pytest.mark.parametrize("text", ["", "-1", "1,5GiB", "GiB", "3 pages", float("inf")])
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
