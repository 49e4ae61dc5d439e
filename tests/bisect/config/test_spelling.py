"""Flags of another release."""

import asyncio

import pytest

import trtbisect
from tests.bisect.nets import chain
from tests.fake_trtexec import trtexec
from tests.sshd import write_profile
from trtbisect import targets
from trtbisect.bisect.config.spelling import spelled_for
from trtbisect.errors import BadInput


def spelled(folder, release, line, said):
    trtexec.install(folder, release)
    profile = write_profile(folder / "here.toml", trtexec=folder / "trtexec")

    async def ask():
        target = targets.resolve(profile, check=None, cwd=folder, say=said.append)
        try:
            await target.open()
            return " ".join(await spelled_for([target], line.split(), said.append))
        finally:
            await target.close()

    return asyncio.run(ask())


@pytest.mark.parametrize(
    ("release", "line", "expected", "notices"),
    [
        ("10.3", "--explicitBatch --workspace=512 --fp16", "--memPoolSize=workspace:512 --fp16", 2),
        ("8.2", "--skipInference --buildOnly", "--buildOnly", 1),
        ("8.6", "--memPoolSize=workspace:2G", "--memPoolSize=workspace:2G", 0),
    ],
)
def test_only_what_the_target_refuses_is_translated(tmp_path, release, line, expected, notices):
    said = []
    assert (spelled(tmp_path, release, line, said), len(said)) == (expected, notices)


def test_a_flag_with_no_equivalent_is_refused(tmp_path):
    with pytest.raises(BadInput, match="has no option --bf16"):
        spelled(tmp_path, "8.2", "--bf16", [])


def test_a_run_builds_with_the_translation(tmp_path):
    trtexec.install(tmp_path / "bin", "10.3")
    profile = write_profile(tmp_path / "here.toml", trtexec=tmp_path / "bin" / "trtexec")
    with pytest.raises(trtbisect.DoesNotFail):
        trtbisect.reduce(
            chain(2), out=tmp_path / "out", targets=[profile], flags="--workspace=64", patience=0.01
        )
    assert "--memPoolSize=workspace:64" in trtexec.calls(tmp_path / "bin")[-1]
