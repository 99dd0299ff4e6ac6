"""A trial's id follows the logic that it runs, and nothing else."""

import json
import shutil
import sys
import traceback
from pathlib import Path
from unittest import mock

import pytest

from dcae_core import hardware, presets
from dcae_platform import identity
from dcae_platform.logic.reach import module_of, reach
from dcae_platform.report.overview import write_overview
from dcae_platform.report.summary import summarise
from dcae_storage.layouts import Kitti
from studies import BASE, execute, jobs_of, planned, tabled, to_train, trained
from support import CHECKOUT, run, small

TRAINER = ("dcae_core/trainer.py", "min(warm_up, decay)", "warm_up * decay")
OWN_METHOD = ("dcae_core/methods/autoencoder.py", "_CORRECTION = 0.02", "_CORRECTION = 0.03")


@pytest.fixture
def edit(monkeypatch):
    """Changes our source as the id sees it."""

    def change(name, old, new):
        files = dict(identity._own_files())
        assert old.encode() in files[name]
        files[name] = files[name].replace(old.encode(), new.encode())
        monkeypatch.setattr(identity, "_own_files", lambda: files)
        identity._code.cache_clear()

    yield change
    identity._code.cache_clear()


@pytest.fixture(scope="module")
def finished(streets, tmp_path_factory):
    return tabled(planned(streets, tmp_path_factory.mktemp("finished"))).out


def test_the_cache_spares_the_walk_and_changes_no_digest(tmp_path, monkeypatch):
    def walked_and_logic():
        identity._code.cache_clear()
        with mock.patch.object(identity, "reach", wraps=reach) as walk:
            logic = identity.code(Kitti, "nconv")
        return walk.called, logic

    monkeypatch.setenv("DCAE_CACHE", str(tmp_path))
    walked, logic = walked_and_logic()
    assert walked and walked_and_logic() == (False, logic)
    [cached] = tmp_path.glob("code/*.json")
    cached.write_bytes(cached.read_bytes()[:100])
    assert walked_and_logic() == (True, logic)
    monkeypatch.setenv("DCAE_CACHE", str(cached))  # Nothing can be read or written under a file.
    assert walked_and_logic() == (True, logic)


@pytest.mark.parametrize(
    "change",
    [
        ("dcae_core/methods/nconv.py", "_EPOCHS = 2, 3", "_EPOCHS = 2, 4"),
        ("dcae_core/trainer.py", "# For methods that draw", "# For those methods that draw"),
        ("dcae_core/trainer.py", "The method before training.", "The untrained method."),
        ("dcae_core/trainer.py", "stopped being finite", "became infinite"),
        ("dcae_core/trainer.py", "until: int)", "until: float)"),
        ("dcae_core/config.py", "steps=80,", "steps=90,"),
        ("dcae_storage/planes.py", "Every node must see the data.", "Mount it everywhere."),
        ("dcae_storage/layouts/nyu.py", "= True, False, False", "= True, True, False"),
        ("dcae_platform/report/pictures.py", "quality=75", "quality=90"),
        ("dcae_storage/plausibility.py", "np.", "numpy."),
        ("dcae_core/methods/__init__.py", '"nearest": Nearest,', '"nearest": Nearest, "new": Nearest,'),
    ],
)
def test_a_comment_a_message_or_another_method_retrains_nothing(finished, streets, edit, change):
    edit(*change)
    study = planned(streets, finished)
    assert to_train(study) == [] and study.store.notices() == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (TRAINER, "dcae_core.trainer.Trainer.take_step changed"),
        (OWN_METHOD, "dcae_core.methods.autoencoder._CORRECTION changed"),
        (
            ("dcae_platform/worker/work.py", "data.training(config", "data.validation(config"),
            "dcae_platform.worker.work._run changed",
        ),
        (
            ("dcae_platform/data/dataset.py", "among=~self._held_out", "among=None"),
            "Data._training_frames changed",
        ),
    ],
)
def test_an_edit_to_what_it_runs_retrains_and_says_why(finished, streets, edit, change, named):
    edit(*change)
    study = planned(streets, finished)
    [notice] = study.store.notices()
    assert to_train(study) == ["guided", "blind"] and named in notice and "2 finished trials" in notice


def test_the_id_is_read_from_the_files_on_disk(tmp_path):
    core = shutil.copytree(CHECKOUT / "dcae_core", tmp_path / "dcae_core")
    (core / "layers/unet.py").write_text((core / "layers/unet.py").read_text().replace("0.1", "0.2"))
    program = (
        "from dcae_platform.identity import code; from dcae_storage.layouts import Kitti; "
        "print(code(Kitti, 'autoencoder').digest, code(Kitti, 'nconv').digest)"
    )
    (tmp_path / "digests.py").write_text(program)
    edited, other = run(sys.executable, tmp_path / "digests.py").stdout.split()
    assert (
        edited != identity.code(Kitti, "autoencoder").digest and other == identity.code(Kitti, "nconv").digest
    )


def test_accepted_trials_stay_accepted_and_are_marked(finished, streets, edit, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    edit(*TRAINER)
    assert to_train(planned(streets, out, accept_old_code=True, dry_run=True)) == []
    assert to_train(planned(streets, out)) == ["guided", "blind"]
    planned(streets, out, accept_old_code=True)
    more = {"guided": {}, "thin": {"evaluation.kept_share": 0.5}, "wide": {"method.width": 8}}
    study = planned(streets, out, more)
    assert to_train(study) == ["thin", "wide"] and study.store.notices() == []
    assert ["1 from old code" in row.flags for row in summarise(tabled(study))[:3]] == [True, True, False]


@pytest.mark.parametrize(("change", "tables", "marked"), [(TRAINER, 2, False), (OWN_METHOD, 1, True)])
def test_the_overview_does_not_rank_old_code_with_new_silently(
    finished, streets, edit, tmp_path, change, tables, marked
):
    out = shutil.copytree(finished, tmp_path / "out")
    edit(*change)
    tabled(planned(streets, out, name="later"))
    page = write_overview(out).read_text()
    assert (page.count("<details"), "code has changed" in page) == (tables, marked)


@pytest.mark.parametrize(
    "config",
    [presets.dcae_plus(), small("s2d-self"), small("nlspn"), BASE.changed({"evaluation.scan_lines": 16})],
)
def test_all_that_a_trial_executes_is_hashed_or_listed_as_no_logic(config, streets, tmp_path):
    jobs, ran = jobs_of(planned(streets, tmp_path, {"only": {}}, {"budget.steps": 1}, base=config)), set()

    def note(frame, event, _):
        """Less what only a checkpoint's notes call, which decide no score."""
        if event == "call" and frame.f_code not in ran and "dcae" in frame.f_code.co_filename:
            callers = {each.f_code.co_qualname for each, _ in traceback.walk_stack(frame)}
            ran.update([] if "Data.notes" in callers else [frame.f_code])

    sys.setprofile(note)
    try:
        for job in jobs:
            execute(job)
    finally:
        sys.setprofile(None)
    names = {
        ".".join(
            [*module_of(Path(code.co_filename).relative_to(Path(folder).parent).as_posix()), code.co_qualname]
        )
        for code in ran
        for folder in identity.PACKAGE_FOLDERS
        if code.co_filename.startswith(folder)
    }
    hashed = set().union(*(identity.code(job.layout_class(), job.config().method.name).parts for job in jobs))
    # What only the listed code calls: for this hash itself
    listed = (*identity.NOT_LOGIC, "dcae_platform.logic")
    missed = {name for name in names if name.partition(".<")[0] not in hashed and not name.startswith(listed)}
    assert len(names) > 100 and missed == set()


PLUGIN = """
import helpers
from torch.nn import ReLU as Act
from helpers import *

TABLE = {}
TABLE["gain"] = 2
KINDS = {}
for key in ("a",):
    KINDS[key] = 5
OTHER = 7

def keep(function):
    KINDS[function.__name__] = function

@keep
def kept():
    return 11

class Mine(Library):
    def forward(self, x):
        words = "a remark"
        loss = self.step(13)
        print(loss, f"{words}!")
        return helpers.scale(x) * TABLE["gain"] * starred() * getattr(self, "extra") * Act() * KINDS

    @property
    def extra(self):
        return 17

    @property
    def unread(self):
        return 19

class Another:
    size = OTHER

if __name__ == "__main__":
    print(23)
"""
HELPERS = "def scale(x): return 29\ndef starred(): return 31\n"


@pytest.mark.parametrize(
    ("old", "counts"),
    [
        *((old, True) for old in ("= 2", "= 5", "11", "13", "17", "29", "31", "ReLU")),
        *((old, False) for old in ("= 7", "19", "23", "a remark")),
    ],
)
def test_the_ways_that_python_reaches_code(old, counts):
    def digest(new):
        files = {"mine.py": PLUGIN, "helpers.py": HELPERS}
        return reach(
            {name: text.replace(old, new).encode() for name, text in files.items()}, [("mine", "Mine")], ()
        ).digest

    assert (digest(old) != digest(old + "0")) == counts


def test_moving_a_function_to_another_file_changes_nothing():
    uses, defines = b"def run(): return part()\n", b"def part(): return 1\n"
    together = reach({"a.py": uses + defines}, [("a", "run")], ())
    apart = reach({"a.py": b"from b import part\n" + uses, "b.py": defines}, [("a", "run")], ())
    assert together.digest == apart.digest


def test_auto_precision_is_settled_before_the_id_and_kept_by_a_study(streets, tmp_path, monkeypatch):
    def ids(native, out, **changes):
        monkeypatch.setattr(
            hardware, "uses_bf16", lambda asked, _: native if asked == "auto" else asked == "bf16"
        )
        return [cell.trial_id for cell in planned(streets, out, changes=changes).plan.trials]

    bf16, fp32 = ids(True, tmp_path), ids(False, tmp_path)
    assert not set(bf16) & set(fp32) and ids(True, tmp_path, precision="fp32") == fp32
    assert ids(False, tmp_path) == fp32
    study = planned(streets, tmp_path)
    study.precision.keep()
    assert ids(True, tmp_path) == fp32
    result = trained(study).result(fp32[0])  # On hardware that has bf16
    assert result.precision == json.loads(result.config)["precision"] == "fp32"
    assert (
        "--set precision=fp32" in planned(streets, tmp_path, changes={"precision": "bf16"}).store.notices()[0]
    )
