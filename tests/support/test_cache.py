import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ndam_lightning.support.cache import MANIFEST_FILE_NAME, Cache


def build_entry(cache, key, size=10):
    return cache.get_or_build(
        "tokens", key, f"entry {key}", lambda directory: (directory / "data").write_bytes(b"x" * size)
    )


def test_concurrent_requests_build_entry_once(tmp_path):
    builds = []

    def build(directory):
        builds.append(directory)
        time.sleep(0.1)
        (directory / "data").write_text("done")

    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: Cache(tmp_path).get_or_build("tokens", 1, "", build), range(4)))
    assert len(builds) == 1
    assert {(path / "data").read_text() for path in paths} == {"done"}


def test_failed_build_leaves_no_entry(tmp_path):
    def build(directory):
        (directory / "data").write_text("half")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        Cache(tmp_path).get_or_build("tokens", 1, "", build)
    assert Cache(tmp_path).list_entries() == []


@pytest.mark.parametrize(
    ("name", "damage"), [("data", b"xxx"), ("data", b"y" * 10), (MANIFEST_FILE_NAME, b"{"), (MANIFEST_FILE_NAME, b"3")]
)
def test_damaged_entry_is_rebuilt(tmp_path, name, damage):
    (build_entry(Cache(tmp_path), 1) / name).write_bytes(damage)
    assert (build_entry(Cache(tmp_path), 1) / "data").read_bytes() == b"x" * 10


def test_cache_command_lists_and_prunes_only_cache_entries(ndam, tmp_path):
    cache = Cache(tmp_path)
    for age in 1, 10, 100:
        os.utime(build_entry(cache, age, 1_000_000) / MANIFEST_FILE_NAME, (0, time.time() - age * 86400))
    cache.get_entry_path("tokens", "killed").with_suffix(".0123abcd.partial").mkdir()
    (tmp_path / "my-notes").mkdir()

    def run_and_list_entries(*arguments):
        assert ndam("cache", *arguments, "--cache-dir", tmp_path).returncode == 0
        return [entry.description for entry in cache.list_entries()]

    assert "Found 4 entries, 3.0 MB" in ndam("cache", "--cache-dir", tmp_path).stdout
    assert run_and_list_entries("prune") == ["entry 100", "entry 10", "entry 1"]
    assert run_and_list_entries("prune", "--older-than", 50) == ["entry 10", "entry 1"]
    assert run_and_list_entries("prune", "--max-gb", 0.0015) == ["entry 1"]
    assert run_and_list_entries("prune", "--all") == []
    assert (tmp_path / "my-notes").is_dir()


def test_prune_skips_locked_entry(tmp_path):
    with Cache(tmp_path).lock_entry("tokens", 1, "") as directory:
        assert Cache(tmp_path).prune_entries(max_bytes=0) == []
        assert directory.is_dir()
