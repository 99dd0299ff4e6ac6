"""Users' own sweeps and methods, as the docs show them."""

import sys

import pytest

from dcae_core import methods
from dcae_core.errors import UsageError
from dcae_platform import identity, plugins
from dcae_platform.study import Ablation
from dcae_storage.layouts import Folder
from support import examples

METHOD, SWEEP, _ = examples("own-method.md")
UNGUARDED = SWEEP.replace("from blend import BlendConfig", "").replace('__name__ == "__main__"', "True")


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    """Writes the files, loads the first, and gives what a job would carry and its code's digest."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def load(files):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(source)
        plugins.load(tmp_path / next(iter(files)))
        return plugins.of_method("blend"), identity.code(Folder, "blend").digest

    yield load
    methods.METHODS.pop("blend", None)


def test_the_documented_sweeps_are_valid():
    studies = []
    for source in examples("own-sweep.md"):
        exec(source, names := {"__name__": "example"})
        studies.append(names["study"])
    assert isinstance(studies[0], Ablation) and sum(not run.reference for run in studies[0].expand(3)) == 12
    assert {config.method.width for config in studies[1].samples(20)} == {16, 32}


def test_a_method_carries_the_files_that_it_imports_and_no_others(loaded):
    late = "\ndef later():\n    from my_parts.block import size\n"
    files = {
        "select.py": METHOD + late,
        "my_parts/block.py": "from . import base",
        "my_parts/base.py": "",
        "notes.py": "",
    }
    plugin, digest = loaded(files)
    assert [name for name, _ in plugin.files] == list(files)[:3]
    assert loaded(files | {"my_parts/base.py": "import torch; torch.manual_seed(3)"})[1] != digest


def test_a_study_in_the_methods_file_neither_starts_nor_counts(loaded):
    before = loaded({"both.py": METHOD + UNGUARDED})[1]
    assert loaded({"both.py": METHOD + "# A remark\n" + UNGUARDED.replace(": 9", ": 11")})[1] == before
    assert loaded({"both.py": METHOD.replace("zeros", "ones") + UNGUARDED})[1] != before


@pytest.mark.parametrize(("name", "message"), [('str = "fill"', "built-in 'fill'"), ("str", "has a default")])
def test_a_method_needs_a_name_of_its_own(loaded, name, message):
    with pytest.raises(UsageError, match=message):
        loaded({"m.py": METHOD.replace('str = "blend"', name)})
