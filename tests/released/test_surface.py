"""The names that 0.1.0 made public. More may come, but none of these may go or change its meaning."""

import dataclasses
import importlib
import inspect
import json
import re
import signal

import onnx
import onnx.parser
import pytest

import trtbisect
from tests.released.desk import CHECK, FIXTURES, Desk, wait_for
from trtbisect import strategies
from trtbisect.graph import rewrites


def words(text):
    return set(text.split())


NAMES = {
    "trtbisect": "BadInput DoesNotFail Result TargetUnusable TrtbisectError reduce",
    "trtbisect.strategies": "Drop Edit Fill Freeze Graph KeepOnly Node ResetAttribute Rewire Unknown singly",
    "trtbisect.graph.rewrites": "DoesNotApply Rule Site require rule",
}
EDITS = {
    "Drop": "node, loose=False",
    "Fill": "name, filling",
    "Freeze": "name, shape=None",
    "KeepOnly": "nodes, loose=False",
    "ResetAttribute": "node, name",
    "Rewire": "readers_of, to",
    "Unknown": "name, dynamic=()",
}
SITE = {
    "operand": "index, node=None",
    "setting": "name, default=None, node=None",
    "value": "name",
    "dims": "name",
    "shape": "name, axes=slice(None)",
    "element": "name",
    "sole_source": "name, *ops",
    "op": "op_type, *operands, **settings",
    "ops": "results, op_type, *operands, **settings",
    "copy": "node, *operands, results=1, **attributes",
    "like": "name, value",
}
SIGNATURES = {
    "trtbisect.reduce": """model, *, out=None, flags=(), targets=(), expect=None, check=None, inputs=None,
        timeout=None, budget=None, patience=None, strategy="default", jobs=None, share_timing_cache=False,
        all=False, workaround=False, compare_on=(), private=False""",
    "trtbisect.Result": "folder, minimal, report",
    "strategies.singly": "propose",
    "strategies.Graph.fact": "self, name",
    "rewrites.require": "condition",
    "rewrites.rule": 'change, *ops, cost="Its cost in speed is not known.", everywhere=False',
    "rewrites.Rule": "rewrite, change, ops, cost, everywhere",
    **{f"strategies.{name}": fields for name, fields in EDITS.items()},
    **{f"rewrites.Site.{name}": f"self, {parameters}" for name, parameters in SITE.items()},
}
PASSES = """
    follow_hints narrow_down keep_window drop_nodes sever_nodes drop_outputs drop_operands drop_pairs
    bypass_nodes bypass_runs reuse_tensors replace_tensors fold_shapes inline_functions inline_bodies
    drop_in_bodies drop_body_results fix_dimensions shrink_dimensions fill_weights pattern_weights
    zero_weights reset_attributes drop_flags strip_metadata shorten_names
"""
RUN_OPTIONS = """
    --target -o --out --expect --check --inputs --timeout --budget --patience --strategy --jobs --all
    --workaround --compare-on --private --share-timing-cache --notify
"""
OPTIONS = {
    "": f"{RUN_OPTIONS} --json --version",
    "submit": RUN_OPTIONS,
    "resume": "--budget --jobs --json",
    "verify": "--target --check --plugin --timeout",
    "explain": "--json",
    "doctor": "--target",
    "daemon": "--notify --install",
    "status": "--json --all",
    "logs": "-f --follow",
    "cancel": "",
}
REPORT = {
    "": """format outcome signature goal original minimal builds nodes_built environment fault bundle places
        occurrences matters passing compared other_failures from_cuts workaround split tried private notes""",
    "signature": "kind text key",
    "goal": "stage expect builds_anyway",
    "original": "nodes flags",
    "minimal": "nodes flags reproduced timeout files original_weights validity",
    "minimal.validity": "checker_error runtime runtime_error onnx_version runtime_version",
    "environment": "builder tensorrt module check details",
    "bundle": "withheld left_out",
    "places": "node op original module source",
    "matters": "kind change build",
    "passing": "change flags build",
    "compared": "target tensorrt verdict note",
    "other_failures": "kind text from_cuts path",
    "workaround": "path flags description changes max_difference equality cost build",
    "split": "path parts script description",
}
STATUS = {
    "": "format daemon jobs signatures",
    "jobs": """id state outcome exit message model targets original_nodes nodes builds signature folder bundle
        submitted ended next_try""",
}
COLUMNS = {
    "builds": "id failure nodes seconds complete builds_anyway key step target flags verdict kind text"
    " signature log",
    "passes": "failure step builds accepted invalid invalid_example nodes_removed bytes_removed",
}

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[2, 4] x) => (float[2, 4] y) <float two = {2}> {
    a = Relu(x)
    b = Pow(a, two)
    y = Erf(b)
}
"""
FAILS_ON = """
model=$1
shift
for op; do
    if grep -q "$op" "$model"; then
        echo "[E] Error[2]: [$op.cpp::build::7] Error Code 2: Internal Error (Assertion has$op failed.)"
        exit 1
    fi
done
"""
PLUG_IN = """
import json
from pathlib import Path

from trtbisect.graph.rewrites import Site, require, rule
from trtbisect.strategies import Drop, Graph, Node, singly


def note(name, **values):
    path = Path(__file__).with_name(name)
    if not path.exists():
        path.write_text(json.dumps(values))


@singly
def drop_each(graph):
    node, fact = graph.producer.get("b"), graph.fact("a")
    if len(graph.nodes) == 3:
        note(
            "pass.json",
            classes=[isinstance(graph, Graph), isinstance(node, Node)],
            nodes=[each.op for each in graph.nodes],
            node=[node.id, node.op, type(node.name).__name__, node.inputs, node.outputs, node.owner],
            tensors=[list(graph.inputs), list(graph.outputs), list(graph.constants)],
            readers=[each.op for each in graph.readers["b"]],
            fact=[fact.element, fact.shape],
        )
    for each in graph.nodes:
        yield Drop(each.id)


@rule("a square as a product", "Pow", cost="A product is no slower.")
def square_as_product(site):
    base, exponent = site.node.inputs
    require(site.value(exponent).tolist() == 2)
    note(
        "rule.json",
        classes=[isinstance(site, Site), isinstance(site.graph, Graph), isinstance(site.node, Node)],
        node=[site.node.op, len(site.node.outputs), site.opset],
        operands=[site.operand(0) == base, site.operand(2), site.setting("absent", 7)],
        tensor=[site.dims(base), site.shape(base), site.element(base), str(site.like(base, 1).dtype)],
    )
    return site.op("Mul", base, base)
"""
SCHEDULE = """
format = 1
rebuilds = 1
explain = true
rules = ["mine.py:square_as_product"]

[[phase]]
passes = ["mine.py:drop_each", ["drop_nodes", "drop_outputs"]]
repeat = true
"""
LOCAL_PROFILE = """
flags = []
launcher = ["env"]
slots = 1
workdir = "~/scratch"
env = { A = "b" }
patience = 60
"""
SSH_PROFILE = """
host = "127.0.0.1"
port = 2222
user = "someone"
identity_file = "~/key"
known_hosts = "~/known_hosts"
"""
SPLITTING = """
import json, trtbisect
check = "sh fails_on.sh {model} Pow Erf"
result = trtbisect.reduce("model.onnx", out="split", check=check, strategy="fast", all=True, workaround=True)
assert result.minimal == result.folder / "minimal.onnx" and result.minimal.exists()
assert result.report == json.loads((result.folder / "report.json").read_bytes())
"""


def keys_in(value, place=""):
    """Each key with the keys that lead to it. Lists are passed through."""
    if isinstance(value, list):
        for item in value:
            yield from keys_in(item, place)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield place, key
            yield from keys_in(item, f"{place}.{key}".lstrip("."))


def missing(released, value):
    return {(place, key) for place, keys in released.items() for key in keys.split()} - set(keys_in(value))


@pytest.fixture(scope="module")
def cured(tmp_path_factory):
    """After a run with a pass, a rule, a schedule and a profile of the user's."""
    desk = Desk(tmp_path_factory.mktemp("cured"))
    onnx.save(onnx.parser.parse_model(MODEL), desk / "model.onnx")
    desk.write("fails_on.sh", FAILS_ON)
    desk.write("mine.py", PLUG_IN)
    desk.write("mine.toml", SCHEDULE)
    desk.write("config/trtbisect/targets/other.toml", LOCAL_PROFILE)
    printed = desk.run(
        *("model.onnx", "-o", "run", "--check", "sh fails_on.sh {model} Pow", "--strategy", "mine.toml"),
        *("--workaround", "--compare-on", "other", "--notify", "env >notified", "--json"),
    )
    assert json.loads(printed) == desk.json("run/report.json")
    return desk


@pytest.mark.parametrize("name", NAMES)
def test_names(name):
    module = importlib.import_module(name)
    assert words(NAMES[name]) <= set(module.__all__)
    assert all(hasattr(module, each) for each in words(NAMES[name]))


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_released_call_still_fits(name):
    modules = {"trtbisect": trtbisect, "strategies": strategies, "rewrites": rewrites}
    now = inspect.signature(eval(name, modules)).parameters
    released = inspect.signature(eval(f"(lambda {SIGNATURES[name]}: None)")).parameters
    for position, old in enumerate(released.values()):
        if old.kind in (old.VAR_POSITIONAL, old.VAR_KEYWORD):
            assert old.kind in [new.kind for new in now.values()], old
            continue
        new = now[old.name]
        assert new.kind in (old.kind, old.POSITIONAL_OR_KEYWORD), old
        assert old.kind == old.KEYWORD_ONLY or list(now).index(old.name) == position, old
        assert old.default is old.empty or new.default == old.default, old
    for new in now.values():
        is_optional = new.default is not new.empty or new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD)
        assert new.name in released or is_optional, new


@pytest.mark.parametrize("name", EDITS)
def test_edits_are_values_with_their_fields(name):
    fields = {field: field for field in re.findall(r"(?:^|, )(\w+)", EDITS[name])}
    edit = getattr(strategies, name)
    assert dataclasses.asdict(edit(**fields)).items() >= fields.items()
    assert len({edit(**fields), edit(**fields)}) == 1


def test_exceptions():
    for error in (trtbisect.BadInput, trtbisect.DoesNotFail, trtbisect.TargetUnusable):
        assert issubclass(error, trtbisect.TrtbisectError)
    with pytest.raises(rewrites.DoesNotApply):
        rewrites.require(False)


def test_what_a_pass_sees(cured):
    assert cured.json("pass.json") == {
        "classes": [True, True],
        "nodes": ["Relu", "Pow", "Erf"],
        "node": ["b", "Pow", "str", ["a", "two"], ["b"], None],
        "tensors": [["x"], ["y"], ["two"]],
        "readers": ["Erf"],
        "fact": [onnx.TensorProto.FLOAT, [2, 4]],
    }


def test_what_a_rule_sees(cured):
    assert cured.json("rule.json") == {
        "classes": [True, True, True],
        "node": ["Pow", 1, 17],
        "operands": [True, "", 7],
        "tensor": [[2, 4], [2, 4], onnx.TensorProto.FLOAT, "float32"],
    }
    assert "a square as a product" in json.dumps(cured.json("run/report.json")["workaround"])


def test_keys_of_report_json(cured, desk):
    """No one run fills them all."""
    desk.restore("0.1.0", "finished")
    desk.mark_finished()
    (desk / "run/report.json").unlink()
    desk.call("resume", "run")
    cured.run(python=("-c", SPLITTING))
    reports = [desk.json("run/report.json"), cured.json("run/report.json"), cured.json("split/report.json")]
    assert not missing(REPORT, reports)
    assert [report["format"] for report in reports] == [1, 1, 1]


def test_variables_of_notify(cured):
    variables = dict(re.findall(r"^TRTBISECT_(\w+)=(.*)", (cured / "notified").read_text(), re.MULTILINE))
    assert variables.keys() >= words("OUTCOME EXIT MESSAGE CAUSE NODES BUILDS MODEL DIR")
    assert [variables[name] for name in ("OUTCOME", "EXIT", "NODES")] == ["reduced", "0", "1"]


@pytest.mark.parametrize("table", COLUMNS)
def test_columns_of_run_db(cured, table):
    columns = cured.query("run/run.db", "SELECT name FROM pragma_table_info(?)", table)
    assert {name for (name,) in columns} >= words(COLUMNS[table])
    assert cured.query("run/run.db", f"SELECT * FROM {table}")


@pytest.mark.parametrize("command", OPTIONS)
def test_commands_and_options(desk, command):
    text = desk.call(*command.split(), "--help")
    assert f"trtbisect {command}" in text.partition("\n")[0]
    listed = re.findall(r"^  (?:(-\w), )?(--[\w-]+)", text, re.MULTILINE)
    assert {name for pair in listed for name in pair} >= words(f"{OPTIONS[command]} -h --help")


def test_passes_schedules_profiles_and_status(desk):
    """`submit` checks all that it is given, and does not connect."""
    desk.restore("0.1.0")
    desk.write("every.toml", f"[[phase]]\npasses = {json.dumps(PASSES.split())}\n")
    desk.write("trtexec.toml", f'{SSH_PROFILE}{LOCAL_PROFILE}trtexec = "/opt/trtexec"\n')
    desk.write("python.toml", f'{SSH_PROFILE}python = "python3"\n')
    for number, strategy, profile in [(1, "every.toml", "./trtexec.toml"), (2, "thorough", "./python.toml")]:
        assert desk.call("submit", "model.onnx", "--strategy", strategy, "--target", profile) == f"{number}\n"
    desk.call("cancel", 2)

    status = json.loads(desk.call("status", "--json"))
    assert not missing(STATUS, status)
    assert (status["format"], status["daemon"]) == (1, False)
    assert [(job["state"], job["exit"]) for job in status["jobs"]] == [("queued", None), ("cancelled", 130)]


@pytest.mark.parametrize(
    ("status", "args"),
    [
        (2, ["absent.onnx"]),
        (2, ["--no-such-option"]),
        (3, ["model.onnx", "--check", "true {model}", "--patience", "0.1"]),
        (4, ["model.onnx", "--target", "./broken.toml"]),
        (2, ["verify", "model.onnx"]),
        (4, ["verify", FIXTURES / "0.1.0/bundle.zip", "--target", "./broken.toml"]),
        (3, ["explain", "healthy.log"]),
    ],
)
def test_exit_statuses(desk, status, args):
    desk.restore("0.1.0")
    desk.write("broken.toml", f'trtexec = "{desk / "absent"}"\n')
    desk.write("healthy.log", "[I] Engine built in 1.2 sec.\n")
    desk.call(*args, status=status)


def test_an_interrupted_run_exits_with_130(desk):
    desk.restore("0.1.0")
    desk.write("limit", "3")
    with desk.start("model.onnx", "--check", CHECK, "--", "--fp16") as process:
        wait_for((desk / "stalled").exists, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


def test_keys_of_explain(desk):
    signature = json.loads(desk.call("explain", "--json", FIXTURES / "0.1.0/finished/run/logs/original.log"))
    assert signature.keys() >= {"kind", "text", "key"}
