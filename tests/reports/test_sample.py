"""The sample bundle and the manual agree, and the manual's links lead somewhere.

`make sample` renews the sample with the present release. tests/released has the bundles of earlier ones.
"""

import json
import re
from pathlib import Path

import pytest

from trtbisect.cli.main import dispatch

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "reports/sample"
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "benchmarks/*.md")
    for path in ROOT.glob(pattern)
)


def prose_of(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    return broken


def test_the_sample_bundle_still_fails_in_the_same_way(
    monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert dispatch(["verify", str(SAMPLE)]) == 0


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_quoted_result_is_that_of_the_sample(page: str) -> None:
    text, post = (ROOT / page).read_text(), (SAMPLE / "forum.md").read_text()
    report = json.loads((SAMPLE / "report.json").read_bytes())
    [block] = re.findall(r"<!-- make sample: result -->\n```text\n(.*?)\n```", text, re.DOTALL)
    figures, headline, graph = block.split("\n\n")

    before, after = report["original"]["nodes"], report["minimal"]["nodes"]
    assert figures == f"Reduced {before} nodes to {after}, in {report['builds']} builds."
    assert f"\n{headline}. " in post
    assert "```text\n" + "".join(f"{line.strip()}\n" for line in graph.splitlines()) + "```" in post


@pytest.mark.parametrize("page", PAGES)
def test_every_link_resolves(page: str) -> None:
    assert broken_links(ROOT / page) == []


def test_a_missing_file_or_heading_is_found(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    links = ["#--private", "page.md#whose-fault", "https://example.com/a", "gone.md", "#a-comment"]
    headings = "# --private\n## Whose fault?\n```sh\n# a comment\n```\n"
    page.write_text(headings + " ".join(f"[text]({link})" for link in links))
    assert broken_links(page) == ["gone.md", "#a-comment"]
