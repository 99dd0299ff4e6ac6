"""Away from a checkout."""

import os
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
        assert {
            f"dcae_platform/sweeps/{NAME}.py",
            "dcae_platform/report/templates/report.html",
            "dcae_core/dcae-plus.safetensors",
        } <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    program = tmp_path / "site" / "program.py"
    program.write_text("import dcae_platform.cli as cli; print(cli.__file__); cli.main()")
    done = run(sys.executable, program, "sweep", NAME, "--data", streets, "--dry-run", cwd=program.parent)
    assert str(tmp_path / "site") in done.stdout and "15 trials" in done.stdout


def test_ci_fails_a_test_that_skips_without_leave(tmp_path):
    tests = "import pytest\ndef test_a(): pytest.skip('No GPU')\ndef test_b(): pytest.skip('No S3 server')\n"
    (tmp_path / "test_it.py").write_text(tests)
    environment = os.environ | {
        "MAY_SKIP": "GPU",
        "PYTHONPATH": str(CHECKOUT / "tests"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    done = run(sys.executable, "-m", "pytest", "-p", "skips", cwd=tmp_path, env=environment, fails=True)
    assert "1 failed, 1 skipped" in done.stdout and "No S3 server" in done.stdout
