"""A file that we did not write, or that was edited since, is never lost. A deleted result comes back."""

import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pytest

from tests.bisect.nets import chain, has
from tests.fake_target import FakeTarget, reduce_with
from tests.models import Net
from trtbisect import BadInput, DoesNotFail, TargetUnusable
from trtbisect.bisect.rundir.folder import take_moved_aside
from trtbisect.store.run import RunStore

RESULTS = ("minimal.onnx", "passing.onnx", "workaround.onnx", "workaround.py", "logs/minimal.log")
RESULTS += ("logs/original.log", "forum.md", "repro.sh", "report.json", "bundle.zip")


def model():
    net = Net()
    return net.model(net.op("Neg", net.op("Mul", net.op("Abs", net.input([2, 4])), net.weight(4))))


def fault(build):
    return build.feeds("Abs", "Mul") and any(
        node.op_type == "Mul" and node.input[0] not in {each.name for each in build.model.graph.initializer}
        for node in build.model.graph.node
    )


def run(tmp_path, predicate=fault, **options):
    return reduce_with(tmp_path, model(), predicate, **{"workaround": True} | options)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "run.db")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(params=["with copies", "without copies"])
def finished(request, tmp_path, monkeypatch):
    """Results are restored from run.db if they are small, and else by a replay."""
    if request.param == "without copies":
        monkeypatch.setattr("trtbisect.store.own_files._MOST_BYTES_TO_COPY", 0)
    folder = run(tmp_path).folder
    # A replay makes no log, and plots its own improvements in the bundle's page.
    results = [n for n in RESULTS if request.param == "with copies" or not n.endswith((".log", ".zip"))]
    return folder, {name: (folder / name).read_bytes() for name in results}


def test_edited_results_are_moved_aside_and_written_anew(tmp_path, finished):
    folder, written = finished
    for name in written:
        (folder / name).write_text(f"my {name}")

    assert not run(tmp_path).builds

    assert {name: (folder / name).read_bytes() for name in written} == written
    kept = {
        str(former.relative_to(folder)): path.read_text() for path, former in take_moved_aside(folder).items()
    }
    assert kept == {name: f"my {name}" for name in written}
    assert not take_moved_aside(folder)


def test_deleted_results_are_written_anew(tmp_path, finished):
    folder, written = finished
    for name in written:
        (folder / name).unlink()

    assert not run(tmp_path).builds

    assert {name: (folder / name).read_bytes() for name in written} == written
    assert not take_moved_aside(folder)


def test_a_second_edit_does_not_replace_the_first(tmp_path):
    folder = run(tmp_path, workaround=False).folder
    for text in ("first", "second"):
        (folder / "forum.md").write_text(text)
        run(tmp_path, workaround=False)
    assert [(folder / name).read_text() for name in ("forum.kept.md", "forum.kept-2.md")] == [
        "first",
        "second",
    ]


def test_nothing_is_moved_aside_that_nobody_changed(tmp_path):
    for options in ({"strategy": "fast", "workaround": False}, {}, {"private": True}, {"all": True}):
        folder = run(tmp_path, **options).folder
    assert not [name for name in contents(folder) if ".kept" in name]


def test_starting_over_leaves_the_users_files_in_our_folders(tmp_path):
    two_faults = lambda build: (has("Sin")(build) and "Sines.") or (has("Cos")(build) and "Cosines, too.")  # noqa: E731
    folder = reduce_with(tmp_path, chain(8, Sin=2, Cos=6), two_faults, all=True, strategy="fast").folder
    mine = (
        "failures/2/notes.txt",
        "work/data.values",
        "split/part0.engine",
        "workaround-files/x",
        "logs/my.log",
    )
    for name in (*mine, "failures/2/forum.md"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)

    newer = FakeTarget(has("Sin"), tensorrt="10.13.0")
    reduce_with(tmp_path, chain(8, Sin=2, Cos=6), newer, all=True, workaround=True, strategy="fast")

    assert [(folder / name).read_text() for name in mine] == list(mine)
    assert sorted(contents(folder / "failures/2")) == ["forum.kept.md", "notes.txt"]
    assert not (folder / "failures.html").exists()


def test_a_link_or_a_file_in_the_way_is_moved_and_not_written_through(tmp_path):
    with pytest.raises(DoesNotFail):
        run(tmp_path, lambda build: False, patience=0.01)
    folder, target = tmp_path / "out", tmp_path / "post.md"
    target.write_text("mine")
    (folder / "forum.md").symlink_to(target)
    (folder / "minimal.onnx").mkdir()

    run(tmp_path, workaround=False, timeout=60)

    assert target.read_text() == "mine" and (folder / "forum.kept.md").is_symlink()
    assert (folder / "minimal.kept.onnx").is_dir() and (folder / "minimal.onnx").is_file()


@pytest.mark.parametrize(
    "name", ["inputs.npz", "expected.npz", "work/photo.npz", "workaround-files/inputs.npz"]
)
@pytest.mark.parametrize("through_a_link", [False, True])
def test_a_file_that_the_run_reads_is_never_written(tmp_path, name, through_a_link):
    with pytest.raises(DoesNotFail):
        run(tmp_path, lambda build: False, patience=0.01)
    (path := tmp_path / "out" / name).parent.mkdir(exist_ok=True)
    np.savez(path, input0=np.ones((2, 4), np.float32))
    before, given = path.read_bytes(), tmp_path / "link.npz" if through_a_link else path
    (tmp_path / "link.npz").symlink_to(path)
    target = FakeTarget(fault)

    with pytest.raises(BadInput, match="Rename that file"):
        run(tmp_path, target, inputs=given, check="true {model} {inputs}")

    assert path.read_bytes() == before and not target.builds


def test_other_files_of_the_folder_can_be_read(tmp_path):
    with pytest.raises(DoesNotFail):
        run(tmp_path, lambda build: False, patience=0.01)
    np.savez(path := tmp_path / "out/photo.npz", input0=np.ones((2, 4), np.float32))
    before = path.read_bytes()
    assert run(tmp_path, inputs=path, check="true {model} {inputs}", workaround=False).ops == ["Abs", "Mul"]
    assert path.read_bytes() == before


def test_a_strangers_run_db_cannot_lead_out_of_its_folder(tmp_path):
    folder = run(tmp_path, workaround=False).folder
    (tmp_path / "elsewhere").mkdir()
    (folder / "link").symlink_to(tmp_path / "elsewhere")
    with closing(sqlite3.connect(folder / "run.db")) as db, db:
        for name in ("../elsewhere/a", f"{tmp_path}/elsewhere/b", "link/c"):
            db.execute(
                "INSERT INTO own_files SELECT ?, sha256, NULL, copy FROM own_files WHERE name = ?",
                [name, "minimal.onnx"],
            )
    with closing(RunStore(folder)) as store:
        store.files.restore()
    assert not list((tmp_path / "elsewhere").iterdir())


def test_a_folder_that_was_moved_does_not_publish_where_it_was(tmp_path):
    def names_its_model(build):
        build.request.on_line(f"[I] Input filename: {build.request.model}")
        return fault(build)

    run(tmp_path, names_its_model, workaround=False, out="client-x").folder.rename(tmp_path / "out")
    with zipfile.ZipFile(run(tmp_path, workaround=False).folder / "bundle.zip") as bundle:
        assert b"minimal.onnx" in (log := bundle.read("logs/minimal.log")) and b"client-x" not in log


def test_a_result_that_is_edited_during_the_run_is_not_bundled(tmp_path):
    folder = tmp_path / "out"

    def edited_then_lost(build):
        if len(build.ops) < 4:
            (folder / "minimal.onnx").write_bytes(chain(3, Erf=1).SerializeToString())
            raise TargetUnusable("the board is gone.")
        return "Sin" in build.ops

    with pytest.raises(TargetUnusable):
        reduce_with(tmp_path, chain(40, Sin=7), edited_then_lost)

    with zipfile.ZipFile(folder / "bundle.zip") as bundle:
        assert b"Sin" in bundle.read("minimal.onnx")
    assert b"Erf" in (folder / "minimal.kept.onnx").read_bytes()
