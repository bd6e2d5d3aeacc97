import os

import pytest

from heartcard_support.errors import InputError
from heartcard_support.output import check_destination


@pytest.fixture(autouse=True)
def places(tmp_path):
    (tmp_path / "empty-file").touch()
    (tmp_path / "full-file").write_text("earlier")
    (tmp_path / "empty-folder").mkdir()
    (tmp_path / "full-folder").mkdir()
    (tmp_path / "full-folder" / ".hidden").touch()
    (tmp_path / "link").symlink_to(tmp_path / "full-file")
    os.mkfifo(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("name", "folder"), [("new", False), ("new/deeper", True), ("empty-file", False), ("empty-folder", True)]
)
def test_a_new_or_empty_place_is_free(tmp_path, name, folder):
    check_destination(tmp_path / name, folder=folder, may_replace=lambda _: False)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("name", "kind"), [("full-file", "file"), ("link", "file"), ("full-folder", "folder")])
def test_a_full_place_is_refused_unless_it_may_be_replaced(tmp_path, name, kind):
    path, folder = tmp_path / name, kind == "folder"
    for may_replace in (None, lambda _: False):
        with pytest.raises(InputError, match=f"{name} already exists; name another {kind} for --out$"):
            check_destination(path, folder=folder, may_replace=may_replace)
    check_destination(path, folder=folder, may_replace=lambda earlier: earlier == path)


@pytest.mark.parametrize(
    ("name", "folder", "message"),
    [
        ("empty-file", True, "is not a folder"),
        ("empty-folder", False, "is a folder or a device"),
        ("pipe", False, "is a folder or a device"),
    ],
)
def test_the_wrong_kind_of_place_is_never_replaced(tmp_path, name, folder, message):
    with pytest.raises(InputError, match=message) as error:
        check_destination(tmp_path / name, folder=folder, may_replace=lambda _: True, has_replace_option=True)
    assert "or add --replace" not in str(error.value)


def test_the_message_gives_the_fault_and_the_options_of_its_command(tmp_path):
    with pytest.raises(InputError, match=r"full-file is no report; name another file for --html, or add --replace$"):
        check_destination(tmp_path / "full-file", option="--html", otherwise="is no report", has_replace_option=True)
