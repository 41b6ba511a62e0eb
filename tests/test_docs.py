"""Every Python block of the manual runs: a page's blocks in order, as one script."""

import os
import re
import shutil
import textwrap
from pathlib import Path
from unittest import mock

import pytest

import gpuboost as gb

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```(?:python|py)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each block's code, after as many empty lines as make a traceback show the page's own."""
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        yield "\n" * text.count("\n", 0, match.start(1)) + textwrap.dedent(match[1])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(blocks(page))], ids=lambda p: p.stem
)
def test_the_blocks_run(page, tmp_path, monkeypatch, request):
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("agg")
    from matplotlib import pyplot

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    codes = list(blocks(page))
    if any("cupy" in code or '"cuda"' in code for code in codes) and page.stem != "emulator":
        request.getfixturevalue("cuda")
    names = {"__name__": "__main__"}
    try:
        with mock.patch.dict(os.environ), gb.config_context():  # A page may change both.
            for code in codes:
                exec(compile(code, str(page), "exec"), names)
    finally:
        pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_block_escapes_by_not_naming_its_language(page):
    fences = re.findall(r"^ *```(.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    assert set(fences[::2]) <= {"python", "sh", "text", "json", "toml", "cpp", "{eval-rst}"}
