"""A name in the package stands for one thing."""

import ast
from collections import defaultdict
from pathlib import Path

import trtscatter


def test_no_two_classes_share_a_name():
    root, places = Path(trtscatter.__file__).parent, defaultdict(list)
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(str(path.relative_to(root)))
    assert len(places) > 100
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
