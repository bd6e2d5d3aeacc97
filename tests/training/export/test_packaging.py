"""Where a package may be written."""

import pytest

from heartcard_support.errors import InputError
from training.export.packaging import staged_package

PACKAGE = ["manifest.json", "model.onnx"]
STUDY = [f"{outcome}/{name}" for outcome in ("death", "stroke") for name in (*PACKAGE, "report.html")]


def folder_with(tmp_path, names):
    folder = tmp_path / "out"
    folder.mkdir()
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(("names", "replace"), [([], None), ([], False), (PACKAGE, True), (STUDY, True)])
def test_an_empty_folder_is_filled_and_packages_are_replaced_when_asked(tmp_path, names, replace):
    folder = folder_with(tmp_path, names)
    with staged_package(folder, replace) as new:
        (new / "NOTICE").touch()
    assert sorted(tmp_path.rglob("*")) == [folder, folder / "NOTICE"]


@pytest.mark.parametrize(
    ("names", "replace", "message"),
    [
        (PACKAGE, False, "already holds a model; name another folder for --out, or add --replace$"),
        (PACKAGE, None, "already holds other files; name another folder for --out$"),
        (["notes.txt"], False, "already holds other files; name another folder for --out$"),
        ([*PACKAGE, "notes.txt"], True, "already holds other files"),
        ([*STUDY, "death/notes.txt"], True, "already holds other files"),
    ],
)
def test_anything_else_is_left_alone(tmp_path, names, replace, message):
    folder = folder_with(tmp_path, names)
    with pytest.raises(InputError, match=message), staged_package(folder, replace):
        pass
    assert all((folder / name).exists() for name in names)


def test_a_file_and_the_current_folder_are_refused(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.chdir(folder_with(tmp_path, []))
    for name, message in (("file", "is not a folder"), ("out", "is the current folder")):
        with pytest.raises(InputError, match=message), staged_package(tmp_path / name, True):
            pass


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    folder = folder_with(tmp_path, [])
    with pytest.raises(InputError, match="other files"), staged_package(folder, True):
        (folder / "notes.txt").touch()
    assert sorted(tmp_path.rglob("*")) == [folder, folder / "notes.txt"]
