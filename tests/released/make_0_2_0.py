"""Has trtbisect 0.2.0 write the files in fixtures/0.2.0. Never regenerate them with later code.

    mkdir /tmp/released && git archive 227c731 | tar -x -C /tmp/released
    python -m tests.released.make_0_2_0 /tmp/released

Some of them hold that release's faults: a reduction to the wrong crash, and a bundle with the user's inputs.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from tests.released.desk import FIXTURES, Desk

HERE = FIXTURES / "0.2.0"
HEADER = '<ir_version: 8, opset_import: ["" : 17]>\n'
# Every result is exact, so that the values in a verdict's key are the same on any processor.
MODEL = """
okapi (float[2, 4] image) => (float[2, 4] depth) <float[4] gain = {3, -5, 6, 7}> {
    a = Neg(image)
    b = Add(a, a)
    c = Abs(b)
    d = Mul(c, gain)
    e = Neg(d)
    f = Sub(e, b)
    depth = Floor(f)
}
"""
TWO_CRASHES = """
chain (float[2, 4] x) => (float[2, 4] y) {
    a = Tanh(x)
    b = Relu(a)
    c = Neg(b)
    d = Abs(c)
    e = Exp(d)
    y = Sigmoid(e)
}
"""
IMAGE = np.array([[1.5, -2.25, 3, 4.75], [-5.5, 6, 7.25, -8171]], np.float32)
NOTE_AND_STALL = """\
if [ -e limit ] && [ -e seen ] && [ "$(wc -l <seen)" -ge "$(cat limit)" ]; then
    touch stalled
    exec sleep 60
fi
cat "$1" ${2:+"$2"} | cksum >>seen
"""
ENGINE = """\
# Takes a Mul whose first operand is from an Abs for an Add, unless $FIXED. With --fp16 it overflows instead.
import os
import sys

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

model, inputs, outputs, *flags = sys.argv[1:]
model = onnx.load(model)
fuses = "--fp16" not in flags and not os.getenv("FIXED")
magnitudes = {node.output[0] for node in model.graph.node if node.op_type == "Abs"}
for node in model.graph.node:
    if node.op_type == "Mul" and node.input[0] in magnitudes and fuses:
        node.op_type = "Add"
names = [value.name for value in model.graph.output]
values = ReferenceEvaluator(model).run(names, dict(np.load(inputs)))
if "--fp16" in flags:
    values = [np.where(abs(value) > 65504, np.float32("inf"), value) for value in values]
np.savez(outputs, **dict(zip(names, values, strict=True)))
"""
CRASHES = """\
echo "[I] Start parsing network model"
echo "[I] Finished parsing network model. Parse time: 0.01"
grep -q Sigmoid "$1" && exit 139
grep -q Tanh "$1" || exit 0
echo "tensor.cpp:88: DCHECK(rank > 0) failed."
exit 139
"""
RUN_ENGINE = "sh engine.sh {model} {inputs} {outputs} {flags}"
ACCURACY = ("model.onnx", "-o", "run", "--accuracy", "--inputs", "image.npz", "--check", RUN_ENGINE)
CRASH = ("crashes.onnx", "-o", "run", "--check", "sh crashes.sh {model}")
RELEASES = ("releases", "run", "--check", RUN_ENGINE, "--target", "./old.toml", "--target", "./new.toml")
VERDICTS_AT_HALF = 4
REPORTS = ("*.html", "github.md", "*.zip", "run/run_engine.py", "run/compare.py", "run/make_model.py")
"""Left out to save room. `resume` writes them anew."""


def new_desk(scratch, source):
    desk = Desk.anonymous(scratch, source)
    desk.write("engine.py", ENGINE)
    desk.write("engine.sh", NOTE_AND_STALL + 'exec python engine.py "$@"\n')
    desk.write("crashes.sh", NOTE_AND_STALL + CRASHES)
    onnx.save(onnx.parser.parse_model(HEADER + MODEL), desk / "model.onnx")
    onnx.save(onnx.parser.parse_model(HEADER + TWO_CRASHES), desk / "crashes.onnx")
    np.savez(desk / "image.npz", image=IMAGE)
    return desk


def finished(desk):
    desk.keep(HERE / "project", "*.onnx", "*.sh", "*.py", "*.npz")
    desk.run(*ACCURACY, "--workaround")
    for name, version, variables in (("old", "100300", ""), ("new", "100700", 'FIXED = "1"')):
        desk.program(
            name, f"echo '&&&& RUNNING TensorRT.trtexec [TensorRT v{version}]'; echo '  --onnx=<file>'"
        )
        desk.write(f"{name}.toml", f'trtexec = "bin/{name}"\nenv = {{ {variables} }}\n')
    answer = desk.run(*RELEASES, "--json")
    mark = desk.query("run/run.db", "SELECT value FROM state WHERE key = 'finished'")
    assert mark == [(desk.finished_mark("run/run.db"),)]
    desk.keep(HERE / "finished", "run/**/*", "seen", but=REPORTS)
    (HERE / "releases.json").write_text(answer)
    shutil.copy(desk / "run/bundle.zip", HERE / "bundle.zip")


def half_done(desk):
    desk.interrupt(*ACCURACY, "--workaround", after=VERDICTS_AT_HALF)
    desk.keep(HERE / "half-done", "run/**/*", "seen", but=REPORTS)


def overflow(desk):
    """Its posts quote the peaks of the real values."""
    desk.run(*ACCURACY, "--", "--fp16")
    desk.keep(HERE / "overflow", "run/**/*", "seen", but=REPORTS)


def leaked(desk):
    """The crash needs no values, and the bundle has the user's."""
    np.savez(desk / "x.npz", x=IMAGE)
    check = ("--check", "sh crashes.sh {model} {inputs}", "--expect", "DCHECK|signal 11")
    desk.run("crashes.onnx", "-o", "run", *check, "--strategy", "fast", "--inputs", "x.npz")
    desk.keep(HERE / "leaked", "run/**/*", "seen", "x.npz", but=REPORTS)


def wrong_crash(desk):
    desk.run(*CRASH)
    assert [node.op_type for node in onnx.load(desk / "run/minimal.onnx").graph.node] == ["Tanh"]
    desk.keep(HERE / "wrong-crash", "run/**/*", "seen", but=REPORTS)


def main(checkout):
    source = Path(checkout).resolve() / "src"
    if not (source / "trtbisect").is_dir():
        sys.exit(f"{checkout} is no checkout of trtbisect.")
    if HERE.exists():
        sys.exit(f"{HERE} exists, and must never be regenerated with later code.")
    with tempfile.TemporaryDirectory() as scratch:
        for make in (finished, half_done, overflow, leaked, wrong_crash):
            make(new_desk(scratch, source))


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
