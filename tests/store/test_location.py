"""Where the state goes, and that it stays with its project."""

import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ebbtide import Client, EbbtideError
from ebbtide.client import _state
from ebbtide.client._transport import Endpoint
from ebbtide.store import location, moving

OLD_FILES = {
    "state.db": "rows",
    "state.db-wal": "the latest rows",
    "state.db-count": "7",
    "token": "the token",
    "certificate.pem": "PRIVATE KEY",
    "logs/p/p-1.log": "output",
    "before-the-upgrade.db": "a backup",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A project in a user's home, with a shared temporary directory of the test's own."""
    (folder := tmp_path / "home/shop").mkdir(parents=True)
    (folder / "ebbtide.yaml").touch()
    (tmp_path / "shared").mkdir()
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setattr(_state, "SHARED_HOME", tmp_path / "shared")
    monkeypatch.chdir(folder)
    return folder


def start(folder, workers=None, named=None, **options):
    """The state directory that `ebbtide up` uses in this folder."""
    os.chdir(folder)
    with location.occupied(named, workers or folder, **options) as state:
        state.token()
        state.publish(Endpoint("http://127.0.0.1:1"))
        return state.path


def files_in(directory):
    files = (each for each in directory.rglob("*") if each.is_file())
    return {str(each.relative_to(directory)): each.read_text() for each in files}


def leave_old_state(folder):
    for name, text in OLD_FILES.items():
        (path := folder / ".ebbtide" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def assert_has_moved(folder, state):
    assert OLD_FILES.items() <= files_in(state).items()
    assert not OLD_FILES.keys() & files_in(folder / ".ebbtide").keys()
    assert list(state.parent.iterdir()) == [state]


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


def test_it_is_private_outside_the_folder_and_git_adds_nothing(folder):
    state = start(folder)
    assert state.parent == folder.parent / ".local/state/ebbtide"
    assert state.stat().st_mode & 0o777 == 0o700
    assert (state / "token").read_text() not in str(files_in(folder))
    start(folder, named=Path("var/state"))
    git("init", "-q")
    git("add", "-A")
    assert git("ls-files").split() == ["ebbtide.yaml"]


def test_it_is_found_by_each_name_and_from_a_subfolder_but_not_from_another_project(folder):
    state = start(folder)
    assert _state.find() == _state.find(".ebbtide") == _state.find(state) == state
    assert start(folder, named=Path(".ebbtide")) == state
    (folder / "src").mkdir()
    assert start(folder / "src", workers=folder) == state
    assert start(folder / "src", workers=folder, named=Path("../.ebbtide")) == state
    assert _state.find() == _state.find("../.ebbtide") == state
    assert _state.find(file=Path("../ebbtide.yaml")) == state
    assert _state.find(file=Path("other.yaml")) == Path(".ebbtide")
    Path("ebbtide.yaml").touch()
    assert _state.find() == Path(".ebbtide")


@pytest.mark.parametrize("how", ["rename", "copy and delete", "restore in place", "git clean"])
def test_it_stays_with_a_folder_that_is_moved_or_cleaned(folder, tmp_path, how):
    state, new = start(folder), tmp_path / "moved"
    if how == "git clean":
        git("init", "-q")
        git("clean", "-fdxq")
        new = folder
        assert not (new / ".ebbtide").exists()
    elif how == "rename":
        folder.rename(new)
    else:
        shutil.copytree(folder, new)
        shutil.rmtree(folder)
        if how == "restore in place":
            new = new.rename(folder)
    assert _state.find(new / ".ebbtide") == state
    assert start(new) == state


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_copy_has_its_own_and_cannot_reach_the_originals_controller(folder, is_renamed):
    state = start(folder)
    if is_renamed:
        folder = folder.rename(folder.with_name("renamed"))
    os.chdir(copy := shutil.copytree(folder, folder.with_name("copy")))
    with pytest.raises(EbbtideError, match="no controller has run"):
        Client(token="given").status()
    assert start(copy) != state
    assert start(folder) == state


def test_a_new_folder_with_the_old_name_does_not_take_it(folder):
    state, renamed = start(folder), folder.rename(folder.with_name("renamed"))
    folder.mkdir()
    assert start(folder) != state
    assert start(renamed) == state


def test_a_second_controller_is_refused_although_the_pointer_is_gone(folder):
    with location.occupied(None, folder):
        shutil.rmtree(".ebbtide")
        with pytest.raises(EbbtideError, match="another controller"):
            start(folder)


def test_state_that_has_vanished_is_not_replaced_in_silence(folder):
    shutil.rmtree(start(folder))
    with pytest.raises(EbbtideError, match="is gone"):
        start(folder)
    shutil.rmtree(".ebbtide")
    assert start(folder).is_dir()


def test_a_file_in_the_home_sends_it_to_the_shared_place(folder, tmp_path):
    assert start(folder.parent).is_relative_to(tmp_path / "shared")
    token = (start(folder) / "token").read_text()
    state = start(folder, workers=folder.parent)
    assert state.is_relative_to(tmp_path / "shared") and (state / "token").read_text() == token
    assert token not in str(files_in(folder.parent))


def test_without_a_home_it_is_still_outside_the_workers_directory(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    assert start(folder).is_relative_to(tmp_path / "shared")
    (service := tmp_path / "service").mkdir()
    assert start(service, workers=folder) == service / ".ebbtide"


def test_a_file_at_the_root_needs_a_chosen_directory(folder, tmp_path):
    with pytest.raises(EbbtideError, match="put the file in a folder of its own"):
        start(folder, workers=Path("/"))
    assert start(folder, workers=Path("/"), named=tmp_path / "volume") == tmp_path / "volume"


def test_a_store_on_a_volume_does_not_move_into_a_containers_own_disk(folder, monkeypatch):
    monkeypatch.setattr(location, "_mounts", lambda: {"/": "overlay", str(folder): "ext4"})
    leave_old_state(folder)
    with pytest.raises(EbbtideError, match="set XDG_STATE_HOME to a volume"):
        start(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(folder.with_name("volume")))
    assert_has_moved(folder, start(folder))


def test_a_dry_run_moves_nothing(folder):
    leave_old_state(folder)
    assert start(folder, may_move=False) == folder / ".ebbtide"
    assert OLD_FILES.items() <= files_in(folder / ".ebbtide").items()


class Crash(BaseException):
    pass


@pytest.mark.parametrize("is_another_disk", [False, True])
def test_a_move_may_crash_at_any_step(tmp_path, monkeypatch, is_another_disk):
    steps_left = 0

    def crashing(name, real):
        def step(*arguments, **options):
            nonlocal steps_left
            if (steps_left := steps_left - 1) < 0:
                raise Crash  # Also for each later step, as a dead process cleans nothing up.
            if is_another_disk and name == "rename" and "logs" in str(arguments[0]):
                raise OSError(errno.EXDEV, "another disk")
            return real(*arguments, **options)

        return step

    monkeypatch.setattr(os, "fsync", lambda _: None)
    for steps in range(200):
        (folder := tmp_path / f"shop-{steps}").mkdir()
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"state-{steps}"))
        leave_old_state(folder)
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "mkdir", "rmdir", "fsync", "chmod"):
                patch.setattr(os, name, crashing(name, getattr(os, name)))
            steps_left = steps
            try:
                start(folder)
                break
            except Crash:
                pass
        assert_has_moved(folder, start(folder))
    assert 20 < steps < 199
    assert_has_moved(folder, _state.find())


def test_a_store_that_an_older_release_made_after_the_move_is_kept_too(folder):
    leave_old_state(folder)
    state = start(folder)
    (other := folder / ".ebbtide/state.db").write_text("other rows")
    with pytest.raises(EbbtideError, match="have different stores"):
        start(folder)
    assert (other.read_text(), (state / "state.db").read_text()) == ("other rows", "rows")
    assert moving.contents(other.parent) == [other]
