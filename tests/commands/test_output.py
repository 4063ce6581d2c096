import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from rarefit.commands.output import check_file, new_file, new_folder
from rarefit.notes import RarefitError


def write(out, text, force=False):
    with new_folder(out, force) as folder:
        (folder / "figures").mkdir()
        (folder / "figures" / f"{text}.svg").write_text(text)
        (folder / "model.json").write_text(text)


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def in_new_process(script, cwd):
    imports = "import os, resource, signal; from rarefit.commands.output import *\n"
    command = [sys.executable, "-c", imports + textwrap.dedent(script)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def earlier(tmp_path):
    write(tmp_path / "run", "earlier")
    return snapshot(tmp_path / "run")


def test_an_earlier_run_is_replaced_only_by_force_and_then_wholly(tmp_path, earlier):
    with pytest.raises(RarefitError, match="--force"):
        write(tmp_path / "run", "later")
    assert snapshot(tmp_path / "run") == earlier
    write(tmp_path / "run", "later", force=True)
    assert names_in(tmp_path / "run" / "figures") == ["later.svg"]
    assert names_in(tmp_path) == ["run"]


@pytest.mark.parametrize("name", ["notes.txt", "labels.csv", "figures/mine.svg", "old/model.json"])
def test_force_never_replaces_a_folder_that_holds_anything_else(tmp_path, earlier, name):
    (tmp_path / "run" / name).parent.mkdir(exist_ok=True)
    (tmp_path / "run" / name).write_text("mine")
    with pytest.raises(RarefitError, match=name):
        write(tmp_path / "run", "later", force=True)
    assert snapshot(tmp_path / "run") == earlier | {Path(name): b"mine"}


def test_the_users_own_files_are_not_taken_for_a_run_by_their_names(tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(RarefitError, match="did not write"):
        write(tmp_path, "run", force=True)


def test_a_file_added_during_the_run_is_kept(tmp_path, earlier):
    with pytest.raises(RarefitError, match="notes"), new_folder(tmp_path / "run", force=True):
        (tmp_path / "run" / "notes.txt").write_text("mine")
    assert snapshot(tmp_path / "run") == earlier | {Path("notes.txt"): b"mine"}


def test_empty_missing_and_linked_folders_are_filled(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    for out in ("empty", "a/b/c", "link"):
        write(tmp_path / out, "new")
    assert [(tmp_path / out / "model.json").read_text() for out in ("empty", "a/b/c", "real")] == ["new"] * 3


def test_ctrl_c_leaves_the_earlier_run_and_nothing_else(tmp_path, earlier):
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "run", force=True) as folder:
        (folder / "model.json").write_text("half")
        signal.raise_signal(signal.SIGINT)
    assert snapshot(tmp_path / "run") == earlier
    assert names_in(tmp_path) == ["run"]


def test_ctrl_c_between_the_two_renames_puts_the_earlier_run_back(tmp_path, earlier, monkeypatch):
    rename = Path.rename

    def interrupted(source, target):
        rename(source, target)
        if source == tmp_path / "run":
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "run", "later", force=True)
    assert snapshot(tmp_path / "run") == earlier
    assert names_in(tmp_path) == ["run"]


def test_a_killed_process_leaves_the_earlier_run_and_does_not_block_the_next(tmp_path, earlier):
    script = """
    with new_folder("run", force=True) as folder:
        (folder / "model.json").write_text("half")
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert in_new_process(script, tmp_path).returncode == -signal.SIGKILL
    assert snapshot(tmp_path / "run") == earlier
    write(tmp_path / "run", "later", force=True)
    assert (tmp_path / "run" / "model.json").read_text() == "later"


def test_a_full_disk_leaves_the_earlier_run(tmp_path, earlier):
    script = """
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    with new_folder("run", force=True) as folder:
        (folder / "model.json").write_text("x" * 2000)
    """
    assert "RarefitError: run could not be written" in in_new_process(script, tmp_path).stderr
    assert snapshot(tmp_path / "run") == earlier
    assert names_in(tmp_path) == ["run"]


@pytest.mark.parametrize("locked", [".", "run"])
def test_a_read_only_folder_is_refused_before_any_work(locked):
    script = f"""
    from tempfile import TemporaryDirectory
    if os.getuid() == 0:  # Permissions do not bind root.
        os.setuid(65534)
    with TemporaryDirectory() as home:
        os.chdir(home)
        with new_folder("run") as folder:
            (folder / "model.json").write_text("earlier")
        os.chmod({locked!r}, 0o555)
        try:
            with new_folder("run", force=True):
                print("The work began.")
        finally:
            print(Path("run/model.json").read_text())
    """
    result = in_new_process(script, cwd=None)
    assert result.stdout == "earlier\n"
    assert "is read-only" in result.stderr


def test_of_two_runs_at_one_folder_the_first_to_finish_stays_whole(tmp_path):
    with pytest.raises(RarefitError, match="earlier run"), new_folder(tmp_path / "run") as slower:
        (slower / "model.json").write_text("slower")
        write(tmp_path / "run", "faster")
    assert (tmp_path / "run" / "model.json").read_text() == "faster"
    assert names_in(tmp_path) == ["run"]


def test_forced_runs_that_race_leave_one_of_them_whole(tmp_path, earlier):
    def keep_writing(text):
        for _ in range(40):
            with suppress(RarefitError):
                write(tmp_path / "run", text, force=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(keep_writing, "abc"))
    winner = (tmp_path / "run" / "model.json").read_text()
    assert names_in(tmp_path / "run" / "figures") == [f"{winner}.svg"]
    assert winner != "earlier"
    assert names_in(tmp_path) == ["run"]


def test_a_file_is_replaced_only_by_force_and_only_when_complete(tmp_path):
    out = tmp_path / "risks.csv"
    out.write_text("earlier")
    with pytest.raises(RarefitError, match="--force"):
        check_file(out)
    with pytest.raises(RarefitError, match="is an input"):
        check_file(out, force=True, inputs=[None, tmp_path / "." / "risks.csv"])
    with pytest.raises(KeyboardInterrupt), new_file(out, force=True) as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert out.read_text() == "earlier"
    with new_file(out, force=True) as path:
        path.write_text("later")
    assert snapshot(tmp_path) == {Path("risks.csv"): b"later"}


@pytest.mark.parametrize("litter", [None, ".DS_Store", "desktop.ini", "empty/Thumbs.db", ".rarefit"])
def test_a_folder_with_nothing_of_the_users_is_filled_without_force(tmp_path, monkeypatch, litter):
    (tmp_path / "run" / "empty").mkdir(parents=True)
    if litter:
        (tmp_path / "run" / litter).write_text("")
    rename = Path.rename

    def as_on_windows(source, target):
        if Path(target).exists():
            raise FileExistsError(target)
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", as_on_windows)
    write(tmp_path / "run", "new")
    assert (tmp_path / "run" / "model.json").read_text() == "new"


def test_output_is_written_under_the_usual_permissions(tmp_path):
    (tmp_path / "usual").mkdir()
    with new_folder(tmp_path / "run") as draft:
        assert draft.parent.stat().st_mode == (tmp_path / "usual").stat().st_mode
