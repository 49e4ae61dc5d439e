import numpy as np
import onnx

from tests.bisect.runs import builds_of, chain, planted, run
from tests.models import Net, bias_check
from tests.outputs import unzipped
from trtbisect.failure import Verdict


def explained(folder, model, **options):
    """With a schedule that only drops nodes, so that the builds are those under test."""
    schedule = folder / "schedule.toml"
    schedule.write_text('rebuilds = 1\n[[phase]]\npasses = ["drop_nodes"]\n')
    return run(folder, model, strategy=schedule, **options)


def test_each_claim_rests_on_a_whole_build(tmp_path):
    net = Net()
    x = net.op("Relu", bias_check(net, net.input([1, 8, 16], np.float16)))
    result = explained(tmp_path, net.model(x))

    builds, matters = builds_of(result), result.report["matters"]
    assert {"without the Conv", "without the Add"} <= {matter["change"] for matter in matters}
    judgements = [builds[matter["build"]].judgement for matter in matters]
    assert all(judgement.verdict == Verdict.BUILT and judgement.complete for judgement in judgements)
    assert sum(build.step == "what_matters" for build in builds.values()) <= 12
    assert result.report["passing"]["change"] == matters[0]["change"]
    onnx.checker.check_model(result.folder / "passing.onnx", full_check=True)
    assert {"passing.onnx", "logs/passing.log"} <= set(unzipped(result.folder))


def test_a_flag_is_the_smallest_change(tmp_path):
    check = planted(tmp_path, half="'--fp16' in flags and 'Exp' in ops")
    result = explained(tmp_path, chain("Relu", "Exp"), check=check, flags=["--fp16", "--noTF32"])
    assert [matter["change"] for matter in result.report["matters"]] == ["without --fp16"]
    assert result.report["passing"]["flags"] == ["--noTF32"]
    assert "only the flags differ" in result.report["passing"]["change"]
    assert (result.folder / "passing.onnx").read_bytes() == result.minimal.read_bytes()


def test_attributes_sizes_and_types(tmp_path):
    net = Net()
    x = net.op("Softmax", net.op("Relu", net.input([8, 1])), axis=0)
    tall = "first_input.shape.dim[0].dim_value > 4 and first_input.elem_type == 1"
    check = planted(tmp_path, tall=f"attributes('Softmax', 'axis') == [0] and {tall}")
    assert [
        matter["change"] for matter in explained(tmp_path, net.model(x), check=check).report["matters"]
    ] == [
        "without axis=0 on the Softmax",
        "with /net/Relu_0_output_0 of shape [4, 1] instead of [8, 1]",
        "in FP16 instead of FP32",
    ]


def test_another_failure_is_not_a_pass(tmp_path):
    check = planted(tmp_path, half="'--fp16' in flags and 'Exp' in ops", full="'--fp16' not in flags")
    result = explained(tmp_path, chain("Relu", "Exp"), check=check, flags=["--fp16"])
    assert result.report["matters"] == [] and result.report["passing"] is None
    assert not (result.folder / "passing.onnx").exists()


def test_fast_spends_nothing_on_it_but_says_where(tmp_path):
    result = run(tmp_path, chain("Relu", "Exp"), check=planted(tmp_path, exp="'Exp' in ops"))
    assert all(build.step != "what_matters" for build in builds_of(result).values())
    assert [place["original"] for place in result.report["places"]] == ["/net/Exp_1"]


def test_a_pass_of_a_flaky_failure_is_repeated(tmp_path):
    count = tmp_path / "count"
    count.touch()
    every_other = f"open({str(count)!r}, 'a').write('.') and len(open({str(count)!r}).read()) % 2 == 0"
    check = planted(tmp_path, flaky=f"'--fp16' in flags and {every_other}")
    result = explained(tmp_path, chain("Exp"), check=check, flags=["--fp16"])
    [matter] = result.report["matters"]
    builds = builds_of(result)
    assert matter["change"] == "without --fp16"
    assert sum(build.key == builds[matter["build"]].key for build in builds.values()) > 5
