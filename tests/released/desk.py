"""A user's folder, with a home, a queue and a GPU of its own, in which trtbisect is run as a command."""

import hashlib
import importlib.util
import io
import json
import os
import runpy
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

FIXTURES = Path(__file__).with_name("fixtures")
CHECK = "sh check.sh {model} {flags}"
QUEUE = "state/trtbisect/queue.db"
BINARY = (".onnx", ".npz", ".zip")


class Desk:
    def __init__(self, folder, source=None):
        """`source` holds the package to run. By default that is the one under test."""
        self.folder = folder.resolve()
        self.source = source or Path(importlib.util.find_spec("trtbisect").origin).parents[1]
        self.environment = {
            "PATH": f"{self.folder}/bin:/usr/bin:/bin",
            "PYTHONPATH": str(self.source),
            "HOME": f"{self.folder}/home",
            "XDG_STATE_HOME": f"{self.folder}/state",
            "XDG_CONFIG_HOME": f"{self.folder}/config",
            "OPENBLAS_NUM_THREADS": "1",  # Its idle threads slow every start.
        }
        if "LD_LIBRARY_PATH" in os.environ and source is None:  # Some Pythons do not start without it.
            self.environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        (self.folder / "home").mkdir()
        # The GPU's name is part of every verdict's key.
        self.program("nvidia-smi", "echo 'NVIDIA Example, 550.0'")
        self.program("python", f'exec {sys.executable} "$@"')

    @classmethod
    def anonymous(cls, scratch, source):
        """For making fixtures, which must not name this machine or its user."""
        desk = cls(Path(tempfile.mkdtemp(dir=scratch)), source)
        desk.environment["TMPDIR"] = str(desk / "home")
        desk.program("id", "echo someone")
        desk.program("uname", 'if [ "$1" = -n ]; then echo somewhere; else echo Linux; fi')
        return desk

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, content):
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def program(self, name, script):
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    @contextmanager
    def start(self, *args, python=("-m", "trtbisect")):
        with subprocess.Popen(
            [sys.executable, *python, *map(str, args)],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    def run(self, *args, status=0, **how):
        """Returns stdout."""
        return self.run_with_stderr(*args, status=status, **how)[0]

    def run_with_stderr(self, *args, status=0, **how):
        with self.start(*args, **how) as process:
            out, err = process.communicate(timeout=120)
        assert process.returncode == status, f"exit status {process.returncode}\n{out}{err}"
        return out, err

    def interrupt(self, *args, after):
        """Stop a run with Ctrl-C, once the check has seen so many models."""
        self.write("limit", str(after))
        with self.start(*args) as process:
            wait_for((self / "stalled").exists, process)
            process.send_signal(signal.SIGINT)
            assert process.wait() == 130

    def call(self, *args, status=0):
        """As `run`, but in this process, for commands that take less time than starting Python does."""
        before, ended = Path.cwd(), 0
        os.chdir(self.folder)
        try:
            with (
                mock.patch.dict(os.environ, self.environment, clear=True),
                mock.patch.object(sys, "argv", ["trtbisect", *map(str, args)]),
                redirect_stdout(io.StringIO()) as out,
            ):
                runpy.run_module("trtbisect", run_name="__main__")
        except SystemExit as error:
            ended = error.code or 0
        finally:
            os.chdir(before)
        assert ended == status, out.getvalue()
        return out.getvalue()

    def json(self, name):
        return json.loads((self / name).read_bytes())

    def query(self, database, sql, *values):
        with closing(sqlite3.connect(self / database, timeout=60)) as db, db:
            return db.execute(sql, values).fetchall()

    def seen(self):
        """The checksum, size and flags of each model that check.sh was given."""
        return (self / "seen").read_text().splitlines() if (self / "seen").exists() else []

    def placeholders(self):
        return {"/@FOLDER@": str(self.folder), "@SOURCE@": str(self.source), "@PYTHON@": sys.executable}

    def restore(self, release, *names):
        """Lay a release's fixtures out as if they had been written here."""

        def filled(text):
            for placeholder, value in self.placeholders().items():
                text = text.replace(placeholder, value)
            return text

        for top in (FIXTURES / release / name for name in ("project", *names)):
            for path in filter(Path.is_file, top.rglob("*")):
                name = filled(str(path.relative_to(top)))
                if path.suffix == ".sql":
                    with closing(sqlite3.connect(self.write(name.removesuffix(".sql"), b""))) as db:
                        db.executescript("PRAGMA synchronous = OFF;" + filled(path.read_text()))
                else:
                    self.write(name, path.read_bytes() if path.suffix in BINARY else filled(path.read_text()))

    def keep(self, fixture, *patterns, but=()):
        """Copy files into a fixture: databases as SQL, and placeholders for the paths of this machine."""

        def blanked(text):
            for placeholder, value in self.placeholders().items():
                text = text.replace(value, placeholder)
            return text

        for path in (path for pattern in patterns for path in self.folder.glob(pattern) if path.is_file()):
            if any(map(path.match, (*but, ".trtbisect.lock"))):
                continue
            copy = fixture / blanked(str(path.relative_to(self.folder)))
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".db":
                copy.with_suffix(".db.sql").write_text(blanked(_dump(path)))
            elif path.suffix in BINARY:
                copy.write_bytes(path.read_bytes())
            else:
                copy.write_text(blanked(path.read_text()))

    def finished_mark(self, database):
        """What format 1 stores for a finished run. It covers the folder's path, so no fixture can hold it."""
        [(stored,)] = self.query(database, "SELECT value FROM state WHERE key = 'settings'")
        ignored = {"budget", "jobs", "notify", "out", "patience", "copies"}
        if not json.loads(stored).get("accuracy"):
            ignored |= {"accuracy", "tolerance", "reference"}
        settings = {key: value for key, value in json.loads(stored).items() if key not in ignored}
        return json.dumps(hashlib.sha256(json.dumps([settings], sort_keys=True).encode()).hexdigest())

    def mark_finished(self, database="run/run.db"):
        self.query(
            database, "UPDATE state SET value = ? WHERE key = 'finished'", self.finished_mark(database)
        )


def _dump(path):
    with closing(sqlite3.connect(path)) as db:
        names = ("application_id", "user_version")
        pragmas = [f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
        return "\n".join([*pragmas, *db.iterdump(), ""])


def assert_holds(now, released, path="report.json"):
    """Keys may have been added."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in now, f"{path} lacks {key}"
            assert_holds(now[key], value, f"{path}.{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), path
        for pair in zip(now, released, strict=True):
            assert_holds(*pair, path)
    else:
        assert now == released, f"{path} is {now!r}, and was {released!r}"


def wait_for(condition, process):
    deadline = time.monotonic() + 90
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
