"""docs/guide.md, followed from top to bottom with the installed package, in a folder with no checkout."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import reader
from tests.support.grid import by_grid
from tests.support.pages import blocks_of
from trtscatter.runtime.machine import this_machine
from trtscatter.target import parse_target

pytestmark = pytest.mark.slow
# How a block that needs a GPU ends without one.
REFUSALS = {"sh": 3, "python": "UnavailableError"}


def follow(shell, blocks):
    """Return each block's exit code or exception, with what it printed."""
    (shell.folder / "blocks.json").write_text(json.dumps(blocks))
    shell.python(Path(reader.__file__).read_text())
    return dict(zip(blocks, json.loads((shell.folder / "endings.json").read_text()), strict=True))


def assert_shown(excerpt, printed):
    """Each line of the excerpt was printed, with any text in place of `...`."""
    for line in excerpt:
        assert re.search(f"^{'.*'.join(map(re.escape, line.split('...')))}$", printed, re.M), printed


# test_install.py shows that both give the same files.
@pytest.mark.parametrize("installed", by_grid(["wheel"], ["wheel", "git_url"]), indirect=True)
def test_the_guide(installed):
    target = parse_target(None)
    if not target.is_rtx:
        pytest.skip("the guide shows the reports of TensorRT-RTX, and standard TensorRT is installed")
    runs_engines = this_machine().obstacle(target) is None
    shutil.rmtree(installed.folder / "models")
    model, *steps, on_jetson = blocks_of("docs/guide.md")
    (installed.folder / model.label).write_text(model.code)

    endings = follow(installed, [block for block in steps if block.language != "text"])
    printed = ""
    for block in steps:
        if block.language == "text":
            lines = block.code.splitlines()
            assert_shown([x for x in lines if "no GPU" not in x or this_machine().missing_gpu], printed)
            continue
        ending, printed = endings[block]
        is_refused = block.label == "Needs a GPU" and not runs_engines
        assert ending == (REFUSALS[block.language] if is_refused else 0), f"{block.code}\n{printed}"

    assert on_jetson.code == f"# On the Jetson\n{printed.splitlines()[-1]}\n"
    cases = ElementTree.parse(installed.folder / "report.xml").iter("testcase")
    passed = {case.get("name") for case in cases if not case.findall("skipped")}
    assert passed >= {"expected", "fixed", "indices", "build"}
