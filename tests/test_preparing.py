"""A study on much data prepares only what it reads."""

import pickle

import numpy as np
import pytest

from dcae_core import presets
from dcae_core.data.batches import TrainingBatches
from dcae_core.data.source import ALL
from dcae_core.methods.base import MethodConfig
from dcae_platform.data.dataset import Data
from dcae_storage import cache
from dcae_storage.locations import cache_folder
from dcae_storage.poses import read_poses
from dcae_storage.scenes import Streets, write_streets
from dcae_storage.work import SILENT
from studies import dcae

MERGING = presets.dcae_plus().with_budget("smoke")


def cached(pattern):
    return sorted(path for path in cache_folder().glob(pattern) if path.is_file())


def test_merging_caches_its_targets_and_no_image(own_streets):
    def batch(caching):
        frames = Data.open(own_streets).training(MERGING, build_cache=caching)
        return TrainingBatches(frames, MERGING, range(4))[0].target_m

    plain, first = batch(False), batch(True)
    [target] = cached("single-frames/*merged*/*/*")
    again = batch(True)
    target.write_bytes(bytes(target.stat().st_size))
    assert all(plain.equal(other) for other in (first, again, batch(True))) and any(target.read_bytes())
    assert [path.name.split("-")[-2] for path in cached("frames/*.v?")] == ["sparse"]


def test_a_large_plane_keeps_only_the_frames_that_are_read(own_streets, monkeypatch):
    monkeypatch.setattr(cache, "FEW_FRAMES", 2)
    data, config = Data.open(own_streets), presets.dcae()
    files, kept = (data.training(config, build_cache=caching) for caching in (False, True))
    for _ in range(2):
        for read in ("sparse_m", "image"):
            assert np.array_equal(*(getattr(each, read)(4, slice(40, 70), ALL) for each in (files, kept)))
    assert [path.name for path in cached("single-frames/*/*/*")] == ["4", "4"] and not cached("frames/*.v?")
    data.training(config, build_cache="whole")
    assert len(cached("frames/*.v?")) == 2


def test_a_short_run_stores_the_poses_of_its_own_frames_and_is_labelled_so(tmp_path, monkeypatch):
    monkeypatch.setenv("DCAE_CACHE", str(tmp_path / "cache"))
    write_streets(tmp_path / "data", Streets(train_drives=1, train_frames=6, val_drives=1, shrink=4))
    data = Data.open(tmp_path / "data")
    assert "1 of 6 training frames" in str(data.label(MERGING))
    assert data.posed(MERGING).work_left() == {0: 4}
    data.posed(MERGING).store(SILENT)
    [path] = cached("poses/*")
    assert read_poses(path, {(5, 6), (5, 7), (5, 8)}) and not data.posed(MERGING).work_left()
    longer = MERGING.with_budget("quick")
    assert data.posed(longer).work_left() == {0: 6} and ": 6 training frames" in str(data.label(longer))


def test_a_loader_needs_no_class_of_the_users(streets):
    class Local(MethodConfig):
        name: str = "fill"

    config = presets.dcae().model_copy(update={"method": Local()})
    batches = TrainingBatches(Data.open(streets).training(config, build_cache=True), config, range(2))
    with pytest.raises((AttributeError, pickle.PicklingError)):
        pickle.dumps(config)
    assert pickle.loads(pickle.dumps(batches))[3].sparse_m.equal(batches[3].sparse_m)


def test_a_dry_run_gives_memory_disk_and_loading(streets, tmp_path):
    told = dcae("sweep", "dcae_plus_parts", "--data", streets, "--out", tmp_path, "--dry-run")
    assert all(f"\n{word}: " in told for word in ("Memory", "Disk", "Loading"))
