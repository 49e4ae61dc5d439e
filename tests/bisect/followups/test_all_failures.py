import os
import signal

import numpy as np
import pytest
from onnx import helper

from tests.bisect.runs import builds_of, chain, planted, run
from tests.models import Net, bias_check, crash
from tests.outputs import report_in, unzipped
from trtbisect.bisect.progress import Progress


def test_real_faults_each_get_a_bundle(tmp_path):
    net = Net()
    first = crash(net, net.filler(crash(net, net.input([1, 8, 4, 4])), 1))
    second = net.op("Relu", bias_check(net, net.op("Relu", net.input([1, 8, 16], np.float16))))
    result = run(tmp_path, net.model(first, second), all=True)

    [other] = [other for other in result.report["other_failures"] if other["path"]]
    assert (other["path"], other["from_cuts"]) == ("failures/2", False)
    folder = result.folder / "failures/2"
    reports = {report["signature"]["kind"]: report for report in (result.report, report_in(folder))}
    assert {kind: report["minimal"]["nodes"] for kind, report in reports.items()} == {"crash": 3, "build": 2}
    assert sorted(place[0] for place in reports["crash"]["occurrences"]) == ["/net/Conv_0", "/net/Conv_5"]
    assert [report["outcome"] for report in reports.values()] == ["reduced", "reduced"]
    assert "minimal.onnx" in unzipped(folder) and (folder / "logs/original.log").exists()


def test_a_common_operator_is_only_taken_out_where_it_fails(tmp_path):
    net = Net()
    x = net.op("Relu", net.op("Softmax", net.op("Exp", net.input([4, 4]))))
    wide = net.op("Softmax", net.input([4, 99]))
    check = planted(
        tmp_path,
        too_wide="any(n.op_type == 'Softmax' and n.input[0] == 'input1' for n in nodes)",
        hidden="feeds('Exp', 'Softmax')",
    )
    result = run(tmp_path, net.model(x, wide), check=check, all=True)
    assert result.report["occurrences"] == [["/net/Softmax_3"]]
    assert "hidden" in report_in(result.folder / "failures/2")["signature"]["text"]


def test_a_signature_that_returns_is_one_failure_with_more_places(tmp_path):
    check = planted(tmp_path, either="'Exp' in ops or 'Erf' in ops")
    result = run(tmp_path, chain("Exp", "Relu", "Erf", "Relu"), check=check, all=True)
    assert sorted(result.report["occurrences"]) == [["/net/Erf_2"], ["/net/Exp_0"]]
    assert not (result.folder / "failures").exists()
    assert "builds" in result.report["notes"][-1]


def test_a_failure_of_our_own_cut_is_marked(tmp_path):
    check = planted(tmp_path, real="'Exp' in ops", at_the_cut="feeds(None, 'Tanh')")
    result = run(tmp_path, chain("Relu", "Exp", "Tanh"), check=check, all=True)
    assert [(other["path"], other["from_cuts"]) for other in result.report["other_failures"]] == [
        ("failures/2", True)
    ]
    assert report_in(result.folder / "failures/2")["from_cuts"]


def test_a_failure_beside_our_cut_is_still_the_users(tmp_path):
    check = planted(tmp_path, first="feeds('Exp', 'Relu')", second="'Tanh' in ops")
    result = run(tmp_path, chain("Tanh", "Exp", "Relu"), check=check, all=True)
    assert [other["from_cuts"] for other in result.report["other_failures"]] == [False]


def test_a_parser_failure_that_only_stands_beside_the_first_is_the_users(tmp_path):
    model = chain(*["First", "Second"] * 6)
    result = run(tmp_path, model, all=True)
    assert [other["from_cuts"] for other in result.report["other_failures"] if other["path"]] == [False]
    assert len(report_in(result.folder / "failures/2")["occurrences"]) == 6


def test_a_failure_inside_a_function_has_its_places(tmp_path):
    model = chain("Relu", "Block", "Relu", "Block")
    steps = [
        helper.make_node(op, [a], [b])
        for op, a, b in (("Abs", "a", "b"), ("Exp", "b", "c"), ("Neg", "c", "d"))
    ]
    model.functions.append(helper.make_function("acme", "Block", ["a"], ["d"], steps, model.opset_import[:1]))
    result = run(tmp_path, model, check=planted(tmp_path, inside="'Exp' in ops"), all=True)
    assert len(result.report["occurrences"]) == 2
    assert "builds" in result.report["notes"][-1]


def test_it_ends_when_every_node_fails(tmp_path):
    result = run(
        tmp_path, chain("Exp", "Neg", "Exp"), check=planted(tmp_path, any="'Relu' not in ops"), all=True
    )
    assert len(result.report["occurrences"]) == 3
    assert "no more of the model" in result.report["notes"][-1]


def test_an_interrupted_run_says_so_and_resumes(tmp_path, monkeypatch):
    model = chain("Exp", "Relu", "Relu", "Tanh")
    options = {"check": planted(tmp_path, first="'Exp' in ops", second="'Tanh' in ops"), "all": True}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            Progress,
            "failure_found",
            lambda _, goal, nodes: nodes < 4 and os.kill(os.getpid(), signal.SIGINT),
        )
        run(tmp_path, model, **options)
    assert report_in(tmp_path / "out")["outcome"] == "interrupted"

    result = run(tmp_path, model, **options)
    assert result.report["outcome"] == report_in(result.folder / "failures/2")["outcome"] == "reduced"
    assert (result.folder / "failures/2/logs/original.log").exists()
    keys = [build.key for build in builds_of(result).values() if build.judgement]
    assert len(keys) == len(set(keys))
