"""Files that are written from the code: snapshots and reference pages."""

import os


def assert_current(path, text):
    if os.environ.get("TRTSCATTER_REGENERATE"):
        path.write_text(text, encoding="utf-8")
    assert path.exists() and path.read_text(encoding="utf-8") == text, "run scripts/regenerate"
