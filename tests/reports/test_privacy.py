import json
from pathlib import Path

import onnx
import pytest

from tests.outputs import report_in, unzipped
from tests.reports.runs import CAUSE, CRITERION, make_run, minimal, original, platform, reported, small_model
from trtbisect.failure import Criterion, Signature
from trtbisect.reports import summary, write_json, write_reports
from trtbisect.reports.privacy.scrub import Scrubber
from trtbisect.store.findings import AblationResult, Comparison, OtherFailure, Place, Workaround
from trtbisect.store.workaround import ChangeDetail

UUID = "GPU-1b2c3d4e-0000-1111-2222-333344445555"


def scrubber(folder, *private):
    return Scrubber(
        make_run(folder, platform=platform(private=list(private))).findings(), Path("/srv/runs/out")
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/anneke/proj/m.py:3, /Users/bo/x and /root/y", "~/proj/m.py:3, ~/x and ~/y"),
        ("--onnx=/srv/runs/out/minimal.onnx /srv/runs/outer", "--onnx=./minimal.onnx /srv/runs/outer"),
        ("/ssd/cache/b1/m.onnx /data/models/full.onnx", "<folder>/b1/m.onnx <folder>/full.onnx"),
        ("anneke@rig7:~$ ping RIG7.lab.example", "<name>@<name>:~$ ping <name>"),
        ("/tmp/pytest-of-anneke/anneke_1", "/tmp/pytest-of-<name>/<name>_1"),
        (f"UUID: {UUID}", "UUID: GPU-<uuid>"),
        ("at 192.168.1.20:22, 10.0.0.5. ssh me@10.3.0.30", "at <address>:22, <address>. ssh me@<address>"),
        ("fe80::1c2:3ff:fe44:5566 48:b0:2d:aa:bb:cc", "<address> <address>"),
        ("HF_TOKEN='a b' ./check x@example.com", "HF_TOKEN=REMOVED ./check <address>"),
    ],
)
def test_people_and_machines_go(tmp_path, text, expected):
    assert scrubber(tmp_path, "anneke", "rig7.lab.example", "/ssd/cache")(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "10.3.0.30 and 8.6.1.6, TensorRT version: 10.13.3.9, libnvinfer.so.10.1.0.27, layers.10.1.2.3",
        "NVIDIA Jetson AGX Orin, nvidia-jetpack, /usr/lib/aarch64-linux-gnu/nvidia, the root cause on ubuntu",
        "/base/level2/root/conv/Conv [12/01/2025-02:32:02] [checks.cpp::add::23] a::b /tmp/x",
    ],
)
def test_versions_and_ordinary_words_stay(tmp_path, text):
    assert scrubber(tmp_path, "nvidia", "root", "orin", "ubuntu", "/tmp", "")(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'File "C:\Users\Bo van Dijk\net.py", line 3', r'File "~\net.py", line 3'),
        (r"c:\users\bo and D:/USERS/Zoë O'Neil/a", "~ and ~/a"),
        (r"C:\\Users\\Bo Dijk\\a in C:\Users\Bo Dijk is full", r"~\\a in ~ is full"),
        (r"C:\Users\BODIJK~1\a C:\Documents and Settings\Bo J. Dijk\a", r"~\a ~\a"),
        ("/mnt/c/Users/Bo Dijk/a /cygdrive/d/users/bo /c/Users/bo/a", "~/a ~ ~/a"),
        ("file:///C:/Users/Bo%20Dijk/a /nfs/home/bo/a /mnt/ssd/home/bo", "file:///~/a ~/a ~"),
        (r"\\wsl.localhost\Ubuntu\home\bo\a \\nas\users\bo\a", r"~\a ~\a"),
        ("/model/users/Gather /net/home/Conv", "/model/users/Gather /net/home/Conv"),
    ],
)
def test_a_home_folder_goes_on_any_system(tmp_path, text, expected):
    assert scrubber(tmp_path)(text) == expected


@pytest.mark.parametrize("variable", ["USER", "LOGNAME", "SUDO_USER"])
def test_a_login_name_that_is_not_the_uids_goes(tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, "CORP\\wdijkstra")
    assert scrubber(tmp_path)("built by wdijkstra") == "built by <name>"


def test_the_owner_of_the_models_folder_goes_everywhere(tmp_path):
    findings = make_run(tmp_path, original=original(path="/mnt/c/Users/Wim Dijkstra/full.onnx")).findings()
    assert Scrubber(findings, tmp_path)("author: Wim Dijkstra") == "author: <name>"


def test_an_ordinary_name_goes_where_it_is_a_name(tmp_path):
    assert scrubber(tmp_path, "nvidia", "orin")("nvidia@orin /home/nvidia/a") == "<name>@<name> ~/a"


def test_no_shared_file_names_a_person_or_a_machine(tmp_path):
    model = small_model()
    model.graph.node[0].doc_string = "/home/anneke/net.py(12): forward"
    flags = ["--plugins=/home/anneke/lib/libops.so", "--saveEngine=/home/anneke/a.engine"]
    reported(
        tmp_path,
        model=model,
        log=f"\x1b[32manneke@rig7\x1b[0m {tmp_path}/minimal.onnx {UUID}\n{CAUSE}\n",
        platform=platform(target="anneke@rig7", private=["anneke", "rig7"]),
        original=original(path="/home/anneke/full.onnx", flags=flags),
        minimal=minimal(flags=flags),
        places=[Place(node="a", op="Conv", original="a", source="/home/anneke/net.py:12")],
        compared=[
            Comparison(target="rig8", tensorrt="", verdict="inconclusive", note="cannot reach bastion9"),
            Comparison(target="b", tensorrt="8.6", verdict="other", note="bruno failed", private=["bruno"]),
        ],
    )
    shared = unzipped(tmp_path) | {
        n: (tmp_path / n).read_bytes() for n in ("forum.md", "github.md", "report.html")
    }
    for name, content in shared.items():
        for private in ("anneke", "rig7", "rig8", "bastion9", "bruno", UUID, str(tmp_path)):
            assert private.encode() not in content, name
    assert onnx.load_from_string(shared["minimal.onnx"]).graph.node[0].doc_string == "~/net.py(12): forward"
    assert b"--plugins=./libops.so" in shared["repro.sh"]
    assert report_in(tmp_path)["minimal"]["flags"] == flags


def private_run(folder, **changes):
    innocent = ["input", "1", "Conv", "input0", "output_0", "minimal.onnx", "background", "left", "weight0"]
    secrets = [*innocent, "/zebra/Conv", "zebra_head", "zebrafish", "okapi"]
    usual = {"private": True, "secrets": secrets, "minimal": minimal(original_weights=False)}
    return reported(folder, **usual | changes)


def test_private_findings_reach_no_shared_file(tmp_path):
    flags = ["--shapes=zebra_head:1x3", "--fp16", "--plugins=/usr/lib/libzebra.so"]
    signature = Signature("build", f"/zebra/Conv: {CAUSE}", "expect zebra.x|CHECK")
    store = private_run(
        tmp_path,
        goal=Criterion(signature, "build", "zebra.x|CHECK"),
        platform=platform(builder="check", check="./zebra.sh {model}"),
        original=original(path="/data/zebra.onnx", flags=flags, log="logs/original.log"),
        minimal=minimal(original_weights=False, flags=flags[1:]),
        places=[Place(node="conv_0", op="Conv", original="/zebra/Conv", module="zebra.stem")],
        occurrences=[["/zebra/Conv"]],
        matters=[AblationResult(kind="node", change="without zebra_head", build=2)],
        other_failures=[OtherFailure(kind="parse", text="zebra is wrong", key="is wrong")],
        workaround=Workaround(
            flags=[],
            description="zebra",
            changes=["zebra"],
            details=[ChangeDetail(change="zebra")],
            max_difference=0,
            equality="",
            cost="",
            build=3,
        ),
        tried=["zebra"],
        notes=["zebra"],
    )
    shared = unzipped(tmp_path) | {name: (tmp_path / name).read_bytes() for name in ("forum.md", "github.md")}
    assert [name for name, content in shared.items() if b"zebra" in content] == []
    assert "zebra" not in str(summary(store).links)
    report = json.loads(shared["report.json"])
    assert (report["goal"]["expect"], report["original"]["flags"]) == ("CHECK", ["--fp16"])
    assert report["signature"]["text"].startswith("conv_0: ")
    assert all("/zebra/Conv" in (tmp_path / name).read_text() for name in ("names.json", "report.html"))


@pytest.mark.parametrize(
    ("producer", "ordinary", "private"),
    [
        ("pytorch 2.4.0+zebra", "2.4.0+zebra", "(if applicable)**: 2.4.0\n"),
        ("zebraport 3", "**Exported by**: zebraport 3", "PyTorch Version (if applicable)**: n/a"),
    ],
)
def test_a_post_has_the_opset_and_a_public_exporter(tmp_path, producer, ordinary, private):
    reported(tmp_path / "open", original=original(producer=producer))
    private_run(tmp_path / "private", original=original(producer=producer), secrets=producer.split())
    for name in ("forum.md", "github.md"):
        shown, hidden = ((tmp_path / run / name).read_text() for run in ("open", "private"))
        assert (ordinary in shown, private in hidden, "**ONNX opset**: 17\n" in hidden) == (True, True, True)
    assert not any(b"zebra" in content for content in unzipped(tmp_path / "private").values())


def named(name):
    model = small_model()
    model.graph.node[0].name = name
    return model


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model": named("okapi")}, "minimal.onnx would hold 'okapi'"),
        ({"log": "ForeignNode[x.../zebra/Conv]"}, "logs/minimal.log would hold '/zebra/Conv'"),
        ({"log": "kernel __myl_zebra_Conv_0"}, "logs/minimal.log would hold '_zebra_Conv'"),
        ({"log": "tensor zebrafish"}, "logs/minimal.log would hold 'zebrafish'"),
        ({"minimal": minimal(original_weights=False, flags=["--markDebug=zebra_head"])}, "'zebra_head'"),
        ({"minimal": minimal(original_weights=True)}, "weights"),
        ({"withheld": "it needs a custom operator"}, "it needs a custom operator"),
    ],
)
def test_a_private_run_stops_short_rather_than_leak(tmp_path, changes, reason):
    reported(tmp_path, goal=CRITERION).close()  # An earlier ending of the run left a bundle.
    store = private_run(tmp_path, **changes)
    write_reports(store)
    assert not any((tmp_path / name).exists() for name in ("bundle.zip", "forum.md", "github.md"))
    assert reason in write_json(store)["bundle"]["withheld"]
    assert reason in summary(store).caveats[-1]
    assert summary(store).links == {}
