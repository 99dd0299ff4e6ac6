import pickle
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from dcae_storage import codec
from dcae_storage.cache import PackedPlane, estimate_bytes, open_plane
from dcae_storage.errors import DataError
from dcae_storage.index import open_data
from dcae_storage.locations import cache_folder
from dcae_storage.planes import FilePlane
from dcae_storage.work import Progress, threaded
from support import files_of

BUILDER = """
import os, sys
from pathlib import Path
from dcae_storage.cache import open_plane
from dcae_storage.index import open_data
from dcae_storage.planes import FilePlane
from dcae_storage.work import Progress

class Watcher(Progress):
    def track(self, items, total, label):
        print("built", flush=True)
        for count, item in enumerate(items):
            if count == 3 and sys.argv[2] == "die":
                os._exit(9)
            yield item

open_plane(FilePlane(open_data(Path(sys.argv[1])), "train", "rgb"), build=True, progress=Watcher())
"""


class Notes(Progress):
    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append((message, packs()))


def packs():
    return sorted(path for path in cache_folder().glob("frames/*") if path.suffix != ".lock")


def plane(root, name="sparse"):
    return FilePlane(open_data(root), "train", name)


@pytest.mark.parametrize("name", ["sparse", "truth", "grey", "rgb"])
def test_a_pack_reads_as_the_files_do(own_streets, name):
    files, notes = plane(own_streets, name), Notes()
    packed = pickle.loads(pickle.dumps(open_plane(files, build=True, progress=notes)))
    assert isinstance(packed, PackedPlane)
    for index in range(len(files)):
        for rows in (slice(None), slice(0, 5), slice(41, 73), slice(87, 88)):
            assert np.array_equal(packed.read(index, rows), files.read(index, rows))
    [(message, packs_then)] = notes.notes
    assert "MB" in message and not packs_then
    assert estimate_bytes(files) == pytest.approx(packs()[0].stat().st_size, rel=0.05)


def test_changed_data_replaces_its_pack(own_streets):
    stale = plane(own_streets)
    open_plane(stale, build=True)
    codec.write_depth(files_of(own_streets, "velodyne_raw")[0], np.full((88, 304), 7.0))
    assert (open_plane(plane(own_streets), build=True).read(0, slice(None)) == 7).all()
    assert len(packs()) == 1
    with pytest.raises(DataError, match="changed since it was indexed"):
        stale.read(0)


def test_moved_data_keeps_its_pack(own_streets, tmp_path):
    open_plane(plane(own_streets), build=True)
    assert isinstance(open_plane(plane(own_streets.rename(tmp_path / "moved")), build=False), PackedPlane)


def test_a_truncated_pack_is_rebuilt(own_streets):
    files = plane(own_streets)
    open_plane(files, build=True)
    packs()[0].write_bytes(packs()[0].read_bytes()[:20])
    with pytest.warns(UserWarning, match="damaged"):
        assert np.array_equal(open_plane(files, build=True).read(5, slice(None)), files.read(5))


def test_concurrent_builders_follow_a_killed_one_and_build_once(own_streets):
    command = [sys.executable, "-c", BUILDER, str(own_streets)]
    assert subprocess.run([*command, "die"]).returncode == 9
    files = plane(own_streets, "rgb")
    assert packs() and open_plane(files, build=False) is files
    builders = [subprocess.Popen([*command, "live"], stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert "".join(builder.communicate()[0] for builder in builders).split() == ["built"]
    assert [builder.returncode for builder in builders] == [0] * 4 and len(packs()) == 1
    assert np.array_equal(open_plane(files, build=False).read(5, slice(None)), files.read(5))


def test_a_full_disk_falls_back_to_the_files(own_streets, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    files, notes = plane(own_streets), Notes()
    assert open_plane(files, build=True, progress=notes) is files
    assert "DCAE_CACHE" in notes.notes[0][0]


def test_threads_do_not_run_far_ahead_of_their_reader():
    started = []
    results = threaded(lambda item: started.append(item) or item, range(10_000))
    assert [next(results) for _ in range(3)] == [0, 1, 2]
    results.close()
    assert len(started) < 100


def zero(path, start, end):
    content = bytearray(path.read_bytes())
    content[int(start * len(content)) : int(end * len(content))] = bytes(
        int(end * len(content)) - int(start * len(content))
    )
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["sparse", "rgb"])
@pytest.mark.parametrize("part", [(0, 0.5), (0.5, 1)])
def test_a_half_zeroed_pack_is_named_and_rebuilt(own_streets, name, part):
    files, notes = plane(own_streets, name), Notes()
    open_plane(files, build=True)
    whole = packs()[0].read_bytes()
    zero(packs()[0], *part)
    again = open_plane(files, build=True, progress=notes)
    assert all(np.array_equal(again.read(at, slice(None)), files.read(at)) for at in range(len(files)))
    assert "damaged" in notes.notes[0][0] and packs()[0].read_bytes() == whole


@pytest.mark.parametrize("name", ["truth", "grey"])
def test_one_wrong_bit_in_an_open_pack_never_reaches_a_crop(own_streets, name):
    files, rng = plane(own_streets, name), np.random.default_rng(0)
    for _ in range(8):
        packed = open_plane(files, build=True)
        content = np.memmap(packs()[0], mode="r+")
        content[rng.integers(len(content))] ^= 1
        with pytest.warns(UserWarning, match="damaged"):
            for at, top in np.ndindex(len(files), 2):
                crop = slice(50 * top, 50 * top + 50), slice(7, 99)
                assert np.array_equal(packed.read(at, *crop), files.read(at, *crop))
        assert not packs()
