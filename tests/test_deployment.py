"""Away from a plain checkout: as a job on a real cluster, and from a wheel."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
import zipfile

import pytest

from support import CHECKOUT, examples, refusal, rows_of, run, wait_for

NAME = "guidance_position"


@pytest.fixture
def cluster(tmp_path, free_port):
    """The environment of a user whose head node is up."""
    home = tmp_path / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Without it, ray start probes cloud metadata.
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    url = f"http://127.0.0.1:{free_port}"
    scratch = tempfile.mkdtemp()  # Ray's socket paths must be short.
    environment |= {
        "HOME": str(home),
        "RAY_TMPDIR": scratch,
        "RAY_API_SERVER_ADDRESS": url,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    run("ray", "get-auth-token", "--generate", env=environment)

    def answers():
        try:
            return urllib.request.urlopen(f"{url}/api/version")
        except OSError as error:
            return isinstance(error, urllib.error.HTTPError)

    command = ["ray", "start", "--head", "--block", "--port=0", f"--dashboard-port={free_port}"]
    with subprocess.Popen(command, env=environment, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as head:
        try:
            assert any("Ray runtime started" in line for line in head.stdout)
            wait_for(answers)
            yield environment
        finally:
            head.terminate()
    shutil.rmtree(scratch, ignore_errors=True)


def test_a_submitted_job_joins_the_cluster_and_keeps_its_results(cluster, streets, tmp_path):
    job = ["python", f"sweeps/{NAME}.py", "--data", streets, "--budget", "smoke", "--seeds", 1]
    done = run("ray", "job", "submit", "--working-dir", ".", "--", *job, env=cluster, cwd=CHECKOUT)
    assert "Running on the Ray cluster" in done.stdout and "ip-basic" in done.stdout
    assert [row["state"] for row in rows_of(tmp_path / "home/dcae-results", NAME)] == ["complete"] * 10


def test_a_users_method_reaches_workers_that_cannot_see_its_file(cluster, streets, tmp_path):
    mine = tmp_path / "my work"
    mine.mkdir()
    method, sweep = examples("own-method.md")
    (mine / "blend.py").write_text(method)
    # The file is gone before any job starts, so what the workers run can only have come with the job.
    vanish = "import os, dcae_platform.plugins as p; p.of('blend'); os.rename('blend.py', 'moved.py')\n"
    (mine / "blends.py").write_text(sweep.replace("if __name__", vanish + "if __name__"))
    flags = ("--data", streets, "--out", tmp_path / "out", "--budget", "smoke", "--seeds", 1)
    assert (
        "Running on the Ray cluster"
        in run("dcae", "sweep", "blends.py", *flags, env=cluster, cwd=mine).stderr
    )
    rows = rows_of(tmp_path / "out", "blends")
    assert [row["parameters"] for row in rows[1:]] == [25, 81]

    evaluate = ("dcae", "evaluate", "--model", rows[2]["checkpoint"], "--data", streets, "--json")
    assert "--plugin" in refusal(*evaluate)
    scores = json.loads(run(*evaluate, "--plugin", mine / "moved.py").stdout)
    assert scores["rmse_mm"] == pytest.approx(rows[2]["rmse_mm"], rel=1e-5)


def test_the_wheel_carries_sweeps_and_templates(streets, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=CHECKOUT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {
            "dcae",
            "dcae_core",
            "dcae_platform",
            "dcae_storage",
        }
        assert {f"dcae_platform/sweeps/{NAME}.py", "dcae_platform/report/templates/report.html"} <= set(
            wheel.namelist()
        )
        wheel.extractall(tmp_path / "site")
    program = "import dcae_platform.cli as cli; print(cli.__file__); cli.main()"
    done = run(
        sys.executable, "-c", program, "sweep", NAME, "--data", streets, "--dry-run", cwd=tmp_path / "site"
    )
    assert str(tmp_path / "site") in done.stdout and "30 trials" in done.stdout
