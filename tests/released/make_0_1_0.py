"""Has trtbisect 0.1.0 write the files in fixtures/0.1.0. Never regenerate them with later code.

They stand for what users of that release have on their disks. If a test fails on them, mend the code:
fixtures from later code would pass and prove nothing. A later release gets further fixtures, beside these.

    mkdir /tmp/released && git archive d2aa6e7 | tar -x -C /tmp/released
    python -m tests.released.make_0_1_0 /tmp/released

Reports that `resume` writes anew are left out, except for report.json.
"""

import fcntl
import shutil
import sys
import tempfile
from pathlib import Path

import onnx
import onnx.parser

from tests.released.desk import CHECK, FIXTURES, QUEUE, Desk, wait_for

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
okapi (float[2, 4] image) => (float[2, 4] depth) <float[4] gain = {0.3, 1.7, -2.1, 0.9}> {
    a = Relu(image)
    b = Neg(a)
    c = Abs(b)
    d = Sigmoid(c)
    e = Tanh(d)
    f = Mul(e, gain)
    g = Softplus(f)
    h = Sin(g)
    i = Add(h, c)
    j = Cos(i)
    k = Floor(j)
    depth = Exp(k)
}
"""
SCRIPT = """\
# Fails on Mul with Softplus under --fp16. Notes each build in `seen`, and stalls after `limit` of them.
model=$1
shift
if [ -e limit ] && [ -e seen ] && [ "$(wc -l <seen)" -ge "$(cat limit)" ]; then
    touch stalled
    exec sleep 60
fi
echo "$(cksum <"$model" | awk '{ print $1, $2 }') $*" >>seen
case " $* " in *" --fp16 "*) ;; *) exit 0 ;; esac
grep -q Mul "$model" && grep -q Softplus "$model" || exit 0
echo "[E] Error[2]: [fusion.cpp::merge::42] Error Code 2: Internal Error (Assertion scale != nullptr failed.)"
exit 1
"""
RUN = ("model.onnx", "--check", CHECK, "--timeout", "10m")
FLAGS = ("--", "--fp16", "--noTF32")
VERDICTS_AT_HALF = 6
REPORTS = ("*.html", "*.md", "*.py", "*.zip", "repro.sh")
HERE = FIXTURES / "0.1.0"


def new_desk(scratch, source):
    desk = Desk.anonymous(scratch, source)
    desk.write("check.sh", SCRIPT)
    onnx.save(onnx.parser.parse_model(MODEL), desk / "model.onnx")
    return desk


def keep(desk, fixture, *patterns):
    desk.keep(HERE / fixture, *patterns, but=REPORTS)


def finished(desk):
    desk.run(*RUN, "-o", "run", *FLAGS)
    mark = desk.query("run/run.db", "SELECT value FROM state WHERE key = 'finished'")
    assert mark == [(desk.finished_mark("run/run.db"),)]
    keep(desk, "project", "model.onnx", "check.sh")
    keep(desk, "finished", "run/**/*", "seen")
    shutil.copy(desk / "run/bundle.zip", HERE / "bundle.zip")


def half_done(desk):
    desk.interrupt(*RUN, "-o", "run", *FLAGS, after=VERDICTS_AT_HALF)
    assert desk.query("run/run.db", "SELECT count(verdict) FROM builds") == [(VERDICTS_AT_HALF,)]
    keep(desk, "half-done", "run/**/*", "seen")


def queue(desk):
    """Job 1 waits because its folder was in use. Job 2 has met no daemon yet."""
    desk.run("submit", *RUN, "-o", "waiting", "--notify", "env >notified", *FLAGS)
    with (desk / "waiting/.trtbisect.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with desk.start("daemon") as daemon:
            wait_for(lambda: desk.query(QUEUE, "SELECT state FROM jobs") == [("waiting",)], daemon)
    desk.run("submit", *RUN, "-o", "queued", "--strategy", "fast", *FLAGS)
    keep(desk, "queue", "waiting/**/*", "queued/**/*", QUEUE, "state/trtbisect/logs/*")


def private(desk):
    desk.run(*RUN, "-o", "run", "--private", *FLAGS)
    shutil.copy(desk / "run/bundle.zip", HERE / "private.zip")


def main(checkout):
    source = Path(checkout).resolve() / "src"
    if not (source / "trtbisect").is_dir():
        sys.exit(f"{checkout} is no checkout of trtbisect.")
    if HERE.exists():
        sys.exit(f"{HERE} exists, and must never be regenerated with later code.")
    with tempfile.TemporaryDirectory() as scratch:
        for make in (finished, half_done, queue, private):
            make(new_desk(scratch, source))


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
