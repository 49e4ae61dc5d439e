"""`workaround.py`, run as a user runs it: on other exports, and without trtbisect."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.bisect.fixes.test_search import chain, fuses, schedule, search
from tests.fake_target import FakeBuild, operators
from tests.graph.rewrites.makers import feeds, results
from tests.models import Net

WITHOUT_TRTBISECT = """
import runpy, sys
sys.modules["trtbisect"] = None
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def export(depth, seed=0, prefix="/a", faulty=True):
    """Each block has a Mul that is harmless, and one after an Erf with its constant first."""
    net = Net(seed=seed)
    x = net.input(["n", 40], name=f"{prefix}'s\"input")
    for block in range(depth):
        x = net.op(
            "Mul", net.weight(1), net.op("MatMul", x, net.weight(40, 40) / 40), name=f"{prefix}/{block}/safe"
        )
        x = net.op("Mul", net.weight(1), net.op("Erf" if faulty else "Tanh", x), name=f"{prefix}/{block}/mul")
    return net.model(x)


def fails(build):
    graph = build.model.graph
    results = {node.output[0] for node in graph.node if node.op_type == "Erf"}
    return any(node.op_type == "Mul" and node.input[1] in results for node in graph.node)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    run = search(tmp_path_factory.mktemp("run"), export(2), fails)
    assert run.report["workaround"]["description"] == "The whole model builds with operands swapped (Mul)."
    return run.folder / run.report["workaround"]["script"]


def convert(script, *paths):
    return subprocess.run(
        [sys.executable, "-c", WITHOUT_TRTBISECT, script, *paths], capture_output=True, text=True
    )


def test_it_suits_other_weights_names_and_depth_and_keeps_external_data(script, tmp_path):
    model, source, target = export(5, seed=1, prefix="/b"), tmp_path / "in.onnx", tmp_path / "sub/out.onnx"
    model.metadata_props.add(key="classes", value="cat,dog")
    model.graph.input.append(onnx.helper.make_tensor_value_info("net.weight1", onnx.TensorProto.FLOAT, [1]))
    wanted = results(export(5, seed=1, prefix="/b"), values := feeds(export(5, prefix="/b")))
    onnx.save(model, source, save_as_external_data=True, location="weights.bin")
    target.parent.mkdir()
    process = convert(script, source, target)
    assert process.stdout == "operands swapped: 5 place(s)\n"
    assert "Warning: onnx-graphsurgeon made plain constants" in process.stderr
    assert target.with_name("out.onnx.data").stat().st_size == 5 * 40 * 40 * 4
    changed = onnx.load(target)
    assert not fails(FakeBuild(None, changed)) and changed.metadata_props == model.metadata_props
    assert all(n.input[0].startswith("net.weight") for n in changed.graph.node if n.name.endswith("safe"))
    np.testing.assert_allclose(results(changed, values), wanted, 1e-6)


def test_without_a_place_it_names_the_change_and_writes_nothing(script, tmp_path):
    onnx.save(export(2, faulty=False), tmp_path / "in.onnx")
    process = convert(script, tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert process.returncode == 1 and "no place for this change: operands swapped" in process.stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("content", "target", "words"),
    [(b"\xff text", "out.onnx", "not an ONNX model"), (None, "in.onnx", "would overwrite")],
)
def test_bad_arguments_get_a_message(script, tmp_path, content, target, words):
    (tmp_path / "in.onnx").write_bytes(content := content or export(1).SerializeToString())
    process = convert(script, tmp_path / "in.onnx", tmp_path / target)
    assert process.returncode == 1 and words in process.stderr and "Traceback" not in process.stderr
    assert (tmp_path / "in.onnx").read_bytes() == content


def test_a_rule_of_the_users_and_an_extra_output_are_kept_too(tmp_path):
    def two_faults(build):
        return "first" if "Neg" in build.ops else fuses(build, "Exp", "Erf") and "second"

    run = search(tmp_path, chain("Neg", "Exp", "Erf"), two_faults, strategy=schedule(tmp_path, "right"))
    onnx.save(chain("Exp", "Relu", "Neg", "Exp", "Erf", "Neg", "Exp", "Erf"), tmp_path / "in.onnx")
    assert convert(run.folder / "workaround.py", tmp_path / "in.onnx", tmp_path / "out.onnx").returncode == 0
    changed = onnx.load(tmp_path / "out.onnx")
    assert "Neg" not in operators(changed) and len(changed.graph.output) == 3


def test_a_rule_that_needs_trtbisect_gets_no_script_and_the_report_says_why(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from trtbisect.graph.rewrites import rule\n"
        "@rule('Neg as a product', 'Neg')\n"
        "def mine(site):\n"
        "    return site.op('Mul', site.operand(0), site.like(site.operand(0), -bool(site.graph.observer)))\n"
    )
    (tmp_path / "mine.toml").write_text("explain = false\nrules = ['mine.py:mine']")
    run = search(tmp_path, chain("Neg"), lambda build: "Neg" in build.ops, strategy="mine.toml")
    assert run.report["workaround"]["script"] is None and not (run.folder / "workaround.py").exists()
    assert "There is no workaround.py" in run.report["tried"][-1] and "observer" in run.report["tried"][-1]
