from tests.bisect.runs import builds_of, run
from tests.fake_trtexec import trtexec
from tests.models import Net


def profile(folder, release, **options):
    path = folder / f"{release}.toml"
    path.write_text(f'trtexec = "{trtexec.install(folder / release, release, **options)}"\n')
    return str(path)


def test_each_target_gets_a_row(tmp_path):
    net = Net()
    x = net.op("MatMul", net.op("Relu", net.input([8, 8])), net.weight(8, 8))
    x = net.op("Mul", net.op("Add", x, net.weight(8)), net.weight(8))
    missing = tmp_path / "missing.toml"
    missing.write_text(f'trtexec = "{tmp_path}/nowhere/trtexec"\n')
    others = [str(missing), profile(tmp_path, "10.3", faults=["myelin_check"])]
    others += [profile(tmp_path, "7.1"), profile(tmp_path, "11.0")]
    result = run(
        tmp_path,
        net.model(x),
        flags=["--fp16", "--memPoolSize=workspace:64"],
        targets=[profile(tmp_path, "10.13", faults=["myelin_check"])],
        compare_on=others,
    )

    rows = result.report["compared"]
    assert [row["verdict"] for row in rows] == ["inconclusive", "reproduced", "built", "inconclusive"]
    assert "--fp16" in rows[-1]["note"]
    builds = builds_of(result).values()
    compared = [build for build in builds if build.step == "compare"]
    assert len(compared) == 2 and "--workspace=64" in compared[1].flags
    assert result.report["builds"] == len(builds)
