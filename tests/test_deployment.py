"""Away from a checkout."""

import sys
import zipfile

from support import CHECKOUT, run

NAME = "guidance_position"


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
