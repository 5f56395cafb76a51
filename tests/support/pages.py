"""The code blocks of the documentation, so that tests run what a reader would copy."""

import re
import runpy
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Block(NamedTuple):
    language: str
    code: str

    @property
    def label(self):
        """The comment on the first line, if any: a file's name, or what the block needs."""
        return self.code.partition("\n")[0].removeprefix("# ") if self.code.startswith("# ") else None


def blocks_of(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return [Block(*found) for found in re.findall(r"^```(\w+)\n(.*?)^```$", text, re.M | re.S)]


def run_first_block(page):
    """Run a page's first block as a script in the working folder, and return its variables."""
    Path("script.py").write_text(blocks_of(page)[0].code)
    return runpy.run_path("script.py")
