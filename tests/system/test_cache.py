"""The cache on disk, under its limit, damage, a full disk and other processes."""

import errno
import os
import shutil
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsvideo.data.decode.cache import TABLES, CacheEntry
from dsvideo.data.decode.demux import Demuxer
from dsvideo.data.decode.scan import scan
from dsvideo.system.cache import DiskCache
from tests.ranks import environment

# It exits with the number of entries that it read, all of which were right.
SHARING = """
import random, sys
from dsvideo.system.cache import DiskCache

cache, found = DiskCache("test", 100_000), 0
print(flush=True)
sys.stdin.read()
for key in map(str, random.Random(sys.argv[1]).choices(range(100, 200), k=400)):
    if (entry := cache.read(key)) is None:
        assert cache.write(key, [key.encode()] * 1000)
    else:
        assert entry == key.encode() * 1000
        found += 1
print(found)
"""


@pytest.fixture(autouse=True)
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def used(cache):
    return sum(path.stat().st_size for path in cache.folder.iterdir())


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_the_entries_that_went_unused_for_longest_make_way_and_none_does_before_the_limit():
    cache = DiskCache("test", 40 * 100)
    for number in range(40):
        assert cache.write(str(number), [bytes(96)])
        age(cache.find(str(number)), 100 - number)
    assert used(cache) == cache.limit
    assert cache.read("0") == bytes(96)
    cache.write("new", [bytes(96)])
    assert [number for number in range(40) if not cache.find(str(number))] == [1, 2]


@settings(max_examples=20)
@given(sizes=st.lists(st.integers(0, 1200), max_size=20))
def test_the_limit_holds_for_entries_of_any_size(tmp_path_factory, sizes):
    cache = DiskCache(tmp_path_factory.mktemp("sizes").name, 1000)
    for number, size in enumerate(sizes):
        fits = cache.write(str(number), [bytes(size)])
        assert fits == (size + 4 <= cache.capacity())
        assert cache.read(str(number)) == (bytes(size) if fits else None)
        assert used(cache) <= cache.limit


def test_a_damaged_entry_or_one_under_another_name_is_missing():
    cache = DiskCache("test", 1000)
    cache.write("other", [b"other tokens"])
    cache.write("key", [b"some ", b"tokens"])
    path = cache.find("key")
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    cut = [whole[:length] for length in range(len(whole))]
    for content in (*flipped, *cut, bytes(len(whole)), cache.find("other").read_bytes()):
        path.write_bytes(content)
        assert cache.read("key") is None and not cache.find("key")


def test_it_leaves_its_reserve_free_and_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    crowded = DiskCache("test", 1000, reserve=2 * shutil.disk_usage(tmp_path).total)
    assert crowded.capacity() == 0 and not crowded.write("key", [b"tokens"])

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cache = DiskCache("test", 1000)
    monkeypatch.setattr(os, "fsync", full)
    assert not cache.write("key", [b"tokens"]) and not any(cache.folder.iterdir())


def test_a_folder_that_cannot_be_made_holds_nothing(tmp_path):
    (tmp_path / "dsvideo").touch()
    cache = DiskCache("test", 1000)
    assert (cache.capacity(), cache.write("key", [b"tokens"]), cache.read("key")) == (0, False, None)


def test_what_a_killed_process_left_goes_and_what_a_living_one_writes_stays():
    cache = DiskCache("test", 1000)
    cache.folder.mkdir(parents=True)
    for name, seconds in {"killed": 7200, "living": 10}.items():
        (cache.folder / f"{name}.partial").touch()
        age(cache.folder / f"{name}.partial", seconds)
    cache.write("key", [b"tokens"])
    assert [path.stem for path in cache.folder.glob("*.partial")] == ["living"]


def test_processes_that_evict_each_others_entries_never_read_a_wrong_one():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": environment()}
    sharing = [subprocess.Popen([sys.executable, "-c", SHARING, str(seed)], **pipes) for seed in range(3)]
    for process in sharing:
        process.stdout.readline()
    for process in sharing:  # They start together.
        process.stdin.close()
    for process in sharing:
        with process:
            assert int(process.stdout.read()) > 0
    assert used(DiskCache("test", 0)) <= 100_000 * (1 + len(sharing) / 20)


def test_tables_of_frames_are_evicted_too(videos, monkeypatch):
    def keep(path):
        demuxer = Demuxer(path)
        with demuxer.file:
            assert CacheEntry(path, False).save(scan(demuxer, False))

    first, *others = sorted(videos.glob("train/*/*.mp4"))
    monkeypatch.setattr(TABLES, "_room", 0)  # Other tests have counted another folder.
    keep(first)
    monkeypatch.setattr(TABLES, "limit", 3 * used(TABLES))
    TABLES._room = 0
    age(*TABLES.folder.iterdir(), 100)
    for path in others:
        keep(path)
        assert used(TABLES) <= TABLES.limit
    assert CacheEntry(first, False).load() is None and len(CacheEntry(others[-1], False).load().times) == 24
