"""s3:// for data and results, against a real S3 server on loopback."""

import itertools
import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import suppress

import pytest
from pyarrow import fs

from cluster import Cluster, can_isolate
from dcae_platform.dataframes import load_trials
from dcae_platform.run.runner import run_study
from dcae_platform.tracking import store
from dcae_storage import atomic, index, locks
from dcae_storage.bucket import location
from dcae_storage.errors import DataError
from faults import MOST_LOST, after, command_of, logged, most_lost
from forked import Forked
from studies import dcae, planned, tabled, trained
from support import command_lines, family, files_of, free_port, kill_tree, refusal, run, wait_for

pytestmark = pytest.mark.usefixtures("blank_plots")

KEY, SECRET = "key-of-the-tests", "secret-of-the-tests"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """For its first 15 s the server takes only empty objects, so the tests that need no others go first."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    flags = [
        f"-{part}.port{kind}={free_port()}"
        for part in ("master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    flags += [
        "-s3",
        f"-s3.port={port}",
        f"-s3.port.grpc={free_port()}",
        "-s3.port.iceberg=0",
        "-s3.config=s3.json",
    ]
    flags += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.peers=none",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
    ]
    server = subprocess.Popen(["weed", "server", "-dir=.", *flags], cwd=folder, stderr=subprocess.DEVNULL)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "DEFAULT_REGION": "us-east-1"}
        settings |= {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "EC2_METADATA_DISABLED": "true"}
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)

        def created():
            with suppress(OSError):
                fs.FileSystem.from_uri("s3://lab?allow_bucket_creation=true")[0].create_dir("lab")
                atomic.write(location("s3://lab/ready"), b"")
                return True

        try:
            wait_for(created, 90)
            yield location("s3://lab")
        finally:
            kill_tree(server)


@pytest.fixture(scope="module")
def data(bucket, streets):
    for path in filter(lambda path: path.is_file(), streets.rglob("*")):
        atomic.copy(path, bucket / "my data" / path.relative_to(streets).as_posix())
    return bucket / "my data"


@pytest.mark.parametrize(
    "address", ["s3://key:hunter2@lab/x", "s3://lab/x?secret=hunter2", "gs://hunter2", "s3://"]
)
def test_an_address_with_a_secret_or_another_scheme_is_refused_unquoted(address):
    with pytest.raises(DataError, match="s3://BUCKET") as refused:
        location(address)
    assert "hunter2" not in str(refused.value)


def test_a_wrong_key_or_bucket_gets_one_message(bucket):
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "hunter2"}
    message = refusal("dcae", "status", "--out", bucket / "out", env=wrong)
    assert "s3://lab/out" in message and "AWS keys" in message and "hunter2" not in message
    assert "does not exist" in refusal("dcae", "data", "check", "s3://nowhere/kitti")


def test_a_lease_has_one_holder_and_outlives_none(bucket, monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_S", 0.5)
    monkeypatch.setattr(locks, "EXPIRY_S", 4)
    inside, most, lock = [], [], bucket / "lock"

    def contend():
        with locks.locked(lock, wait=True):
            inside.append(None)
            time.sleep(0.2)
            most.append(len(inside))
            inside.pop()

    atomic.write(lock / "dead", b"")
    threads = [threading.Thread(target=contend) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1] * 4 and not locks.is_held(lock)
    with locks.locked(lock, wait=False), pytest.raises(locks.Held):
        assert locks.is_held(lock)
        locks.locked(lock, wait=False).__enter__()


def test_a_holder_whose_lease_was_taken_is_told_and_leaves_it(bucket, monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_S", 0.1)
    with locks.locked(bucket / "taken", wait=False) as lease:
        lease.check()
        while lease.mark.exists():  # As a contender does that finds it expired
            lease.mark.unlink()
            time.sleep(0.3)
        time.sleep(0.3)
        with pytest.raises(locks.Lost):
            lease.check()


def test_a_bucket_gives_the_manifest_of_the_folder_and_notices_a_change(data, streets):
    digest = index.open_data(streets).digest
    stored = index.store(index.open_data("s3://lab/my data/"))
    assert (
        str(stored) == "s3://lab/my data/manifest.parquet" and index.open_data(str(stored)).digest == digest
    )
    first, second = files_of(streets, "velodyne_raw")[:2]
    there = data / first.relative_to(streets).as_posix()
    atomic.copy(second, there)
    changed = index.open_data(str(data)).digest
    atomic.copy(first, there)
    assert changed != digest == index.open_data(str(data)).digest


def test_a_record_that_is_being_replaced_is_read_whole(bucket):
    contents, path, done = [b"1" * 100, b"2" * 50_000], bucket / "progress.json", threading.Event()
    atomic.write(path, contents[0])

    def replace():
        for content in itertools.cycle(contents):
            atomic.write(path, content)
            if done.wait(0.02):
                return

    (writer := threading.Thread(target=replace)).start()
    try:
        assert {path.read_bytes() for _ in range(200)} == set(contents)
    finally:
        done.set()
        writer.join()


def test_mlflow_keeps_artifacts_in_a_bucket(bucket, streets, tmp_path):
    store.connect(tmp_path).create_experiment("own", "s3://lab/artifacts")
    run_study(trained(planned(streets, tmp_path)))
    assert sum(name.endswith("model.safetensors") for name in (bucket / "artifacts").listing) == 2


def test_a_study_in_a_bucket_can_be_deleted(bucket, streets):
    out = tabled(planned(streets, bucket / "doomed")).out
    assert "2 complete" in dcae("status", "--out", out)
    dcae("delete", "own", "--out", out, "--yes")
    assert not [name for name in location(str(out)).listing if name.startswith(("trials/", "own/"))]


@pytest.mark.skipif(not can_isolate(), reason="Nodes need mount namespaces")
def test_a_search_in_a_bucket_goes_on_from_another_machine(bucket, data, tmp_path):
    out = bucket / "my results"
    command = command_of("search", data, tmp_path, "--trials", 6, "--seeds", 1, steps=20, out=out)

    def running_actors():
        lines = command_lines(family())
        return (
            any("--serialized-runtime-env-context" in line and "PL_DISABLE_FORK" in line for line in lines)
            and lines
        )

    with Cluster(
        tmp_path / "cluster", {"DCAE_CHECKPOINT_SECONDS": "0.25"}, takes_jobs=False, nodes=1
    ) as cluster:
        with Forked(command, cluster.environment) as killed:
            wait_for(lambda: len(logged(tmp_path)) > 35 or killed.ended)
            commands = wait_for(running_actors)
        shutil.rmtree(cluster.local / "cache")
        impatient = after("from dcae_storage import locks; locks.EXPIRY_S = 6", command, tmp_path)
        done = run(*impatient, env=cluster.environment)
        assert most_lost(tmp_path) <= MOST_LOST and cluster.held() == []
    trials = load_trials(str(out), "search")
    assert len(trials) == 6 and set(trials["state"]) == {"complete", "pruned"}

    best = load_trials(str(out), "search_winner").iloc[0]
    evaluate = ("evaluate", "--model", best["checkpoint"], "--data", data, "--plugin", command[1], "--json")
    assert json.loads(run("dcae", *evaluate).stdout)["rmse_mm"] == pytest.approx(best["rmse_mm"], rel=1e-5)
    assert "search_winner (synthetic data): 2 complete." in dcae("status", "--out", out)

    written = [(out / name).read_bytes() for name in out.listing] + [
        (killed.stdout + killed.stderr + done.stdout + done.stderr).encode()
    ]
    written += [line.encode() for line in commands]
    written += [path.read_bytes() for path in cluster.local.rglob("*") if path.is_file()]
    assert {"index.html", "search/optuna.db", "search/winner.json"} <= out.listing.keys()
    assert not [content for content in written if SECRET.encode() in content or KEY.encode() in content]
