"""What a save may change, what others see meanwhile, and what a killed one leaves."""

import faulthandler
import os
import resource
import signal
import stat
import time
from pathlib import Path

import pytest
import torch
from forking import repeating, start_child, wait_for
from helpers import mlp, tool
from safetensors.torch import load_file

import qdq
from qdq._files import drafting, write_text

X = torch.linspace(-2, 2, 72).view(3, 24)


@pytest.fixture(scope="module")
def models():
    """They differ in every file, and only the first has a recipe."""
    return qdq.quantize(mlp(), X, "w8a16"), qdq.quantize(mlp(hidden=9), X, None)


@pytest.fixture
def saved(models, tmp_path):
    models[0].save(tmp_path / "model.qdq")
    return tmp_path / "model.qdq"


def find_loaded(models, path):
    y = qdq.load(path)(X)
    return [torch.equal(each(X), y) for each in models].index(True)


def list_all(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*"))


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def kill_while_writing(function):
    """The kernel kills a child at its first write past 100 bytes."""

    def run():
        faulthandler.disable()
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        function()

    assert wait_for(start_child(run)) == -signal.SIGXFSZ


def test_only_the_artifact_s_files_change(models, saved):
    (saved / "runs").mkdir(0o750)
    os.mkfifo(saved / "runs/pipe")
    saved.chmod(0o700)
    (saved / "weights.safetensors").chmod(0o600)
    before = [each.stat().st_ino for each in (saved, saved / "runs", saved / "runs/pipe")]
    with (saved / "train.log").open("w", buffering=1) as log:
        log.write("before\n")
        models[1].save(saved)
        log.write("after\n")
    assert (saved / "train.log").read_text() == "before\nafter\n"
    assert [each.stat().st_ino for each in (saved, saved / "runs", saved / "runs/pipe")] == before
    assert (get_mode(saved), get_mode(saved / "weights.safetensors")) == (0o700, 0o600)
    assert find_loaded(models, saved) == 1


def test_the_working_directory_stays(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in (0, 1):
        models[number].save(".")
        assert Path.cwd().samefile(tmp_path)
        assert find_loaded(models, ".") == number


def test_the_old_artifact_s_files_go_and_the_user_s_stay(models, saved):
    assert (saved / "recipe.toml").exists()
    models[1].save(saved)
    assert not (saved / "recipe.toml").exists()
    (saved / "recipe.toml").write_text("mine")
    models[1].save(saved)
    before = list_all(saved)
    with pytest.raises(qdq.QDQError, match=r"'recipe\.toml' is no part of the old artifact"):
        models[0].save(saved)
    assert (saved / "recipe.toml").read_text() == "mine"
    assert (list_all(saved), find_loaded(models, saved)) == (before, 1)


def test_a_folder_with_the_user_s_own_ir_is_no_artifact(models, tmp_path):
    (tmp_path / "model.mlirbc").write_text("mine")
    with pytest.raises(qdq.QDQError, match="is not a QDQ artifact"):
        models[0].save(tmp_path)
    assert (tmp_path / "model.mlirbc").read_text() == "mine"


def test_links_stay_links(models, tmp_path):
    for name in ("model", "text"):
        (tmp_path / f"latest-{name}").symlink_to(name)
    for number in (0, 1):
        models[number].save(tmp_path / "latest-model")
        write_text(tmp_path / "latest-text", str(number))
        assert find_loaded(models, tmp_path / "model") == number
        assert (tmp_path / "text").read_text() == str(number)
    (tmp_path / "loop").symlink_to("nothing/../loop")
    with pytest.raises(qdq.QDQError, match="Too many levels of symbolic links"):
        write_text(tmp_path / "loop", "")


def test_a_single_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "page.html").touch(0o600)
    with drafting(path) as draft:
        draft.write_text("new")
        draft.with_name("page.html.data").write_text("more")
        assert (path.read_text(), get_mode(draft.parent)) == ("", 0o700)
    found = {each.name: (each.read_text(), get_mode(each)) for each in tmp_path.iterdir()}
    assert found == {"page.html": ("new", 0o600), "page.html.data": ("more", 0o600)}


def test_a_load_beside_two_saves_gives_one_of_the_models(models, saved):
    seen = []
    with repeating(lambda: models[0].save(saved)), repeating(lambda: models[1].save(saved)):
        while len(seen) < 200 or len(set(seen)) < 2:
            seen.append(find_loaded(models, saved))


def test_a_save_may_be_killed_at_any_time(models, saved, tmp_path):
    clean = list_all(tmp_path)
    for number in range(12):
        with repeating(lambda: [each.save(saved) for each in models]):
            time.sleep(0.01 + number / 700)
        find_loaded(models, saved)
    models[0].save(saved)
    assert list_all(tmp_path) == clean


@pytest.mark.parametrize("num_moved", [0, 2, 4])
def test_a_save_that_was_killed_among_its_renames_counts(models, saved, tmp_path, num_moved):
    clean = list_all(saved)
    models[1].save(saved / ".qdq-new")
    files = sorted(
        (saved / ".qdq-new").iterdir(), key=lambda file: (file.name == "manifest.json", file)
    )
    assert len(files) == 4
    for name in ("recipe.toml", "quality.json") if num_moved else ():
        (saved / name).unlink()
    for file in files[:num_moved]:
        file.replace(saved / file.name)
    assert find_loaded(models, saved) == 1
    if num_moved == 2:
        # Here the IR at its usual place is the new one, and the weights are the old.
        tool("quant-compile", saved / "model.mlirbc", "-o", tmp_path / "again")
        assert find_loaded(models, tmp_path / "again") == 1
    models[0].save(saved)
    assert (list_all(saved), find_loaded(models, saved)) == (clean, 0)


@pytest.mark.parametrize("target", ["new", "empty", "artifact"])
def test_the_next_save_removes_what_a_killed_one_left(models, tmp_path, target):
    path = tmp_path / "model.qdq"
    if target != "new":
        path.mkdir()
    if target == "artifact":
        models[0].save(path)
    for _ in range(2):
        kill_while_writing(lambda: models[1].save(path))
    assert len(list(tmp_path.rglob("*.lock"))) == 1
    if target == "artifact":
        assert find_loaded(models, path) == 0
    models[1].save(path)
    assert list(tmp_path.rglob(".*")) == []


def test_a_write_removes_dead_drafts_and_leaves_live_ones(tmp_path):
    with drafting(tmp_path / "slow") as draft:
        draft.write_text("slow")
        kill_while_writing(lambda: write_text(tmp_path / "page", "x" * 1000))
        (tmp_path / ".qdq-draft-notes").write_text("mine")
        write_text(tmp_path / "page", "quick")
    found = {each.name: each.read_text() for each in tmp_path.iterdir()}
    assert found == {"slow": "slow", "page": "quick", ".qdq-draft-notes": "mine"}


def test_a_failed_import_leaves_both_old_files(tmp_path):
    torch.export.save(torch.export.export(mlp(), (X,)), tmp_path / "model.pt2")
    (tmp_path / "model.safetensors").write_text("old")
    (tmp_path / "model.mlir").mkdir()
    tool("quant-import", tmp_path / "model.pt2", "-o", tmp_path / "model.mlir", fails=True)
    assert (tmp_path / "model.safetensors").read_text() == "old"
    (tmp_path / "model.mlir").rmdir()
    tool("quant-import", tmp_path / "model.pt2", "-o", tmp_path / "model.mlir")
    assert len(load_file(tmp_path / "model.safetensors")) == 4
