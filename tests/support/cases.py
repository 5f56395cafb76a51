"""Exported models with PyTorch's outputs: a small one of each kind, and a corpus if there is one."""

import functools
import importlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support import small_models
from tests.support.grid import one_in_turn

ROOT = Path(__file__).resolve().parents[2]
CORPUS = Path(os.environ.get("TRTSCATTER_CASES", ROOT.parent / "shared" / "cases"))
# One of these takes as long as twenty others, so no share holds it.
_LARGE_MODELS = {"hf_longformer"}


@dataclass(frozen=True)
class Case:
    folder: Path

    @property
    def model(self):
        return self.folder / "model.onnx"

    @property
    def facts(self):
        return json.loads((self.folder / "case.json").read_text())

    @property
    def profile(self):
        """Min, opt and max of each dynamic input."""
        found = self.facts.get("profile") or {}
        return {name: [shapes[corner] for corner in ("min", "opt", "max")] for name, shapes in found.items()}

    @property
    def shape_options(self):
        corners = enumerate(("min_shapes", "opt_shapes", "max_shapes"))
        return {corner: {name: shapes[i] for name, shapes in self.profile.items()} for i, corner in corners}

    @property
    def input_files(self):
        return sorted(self.folder.glob("inputs*.npz"))

    def runs(self):
        """The inputs and PyTorch's outputs, at each size."""
        for path in self.input_files:
            yield dict(np.load(path)), dict(np.load(path.with_name(path.name.replace("inputs", "expected"))))


class SmallCase(Case):
    """Exported when a test first reads it."""

    def __init__(self, name):
        object.__setattr__(self, "name", name)

    @property
    def folder(self):
        return _exported(self.name)


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


@functools.cache
def _exported(name):
    pytest.importorskip("torch", reason="PyTorch is not installed")
    (folder := Path(_scratch().name, f"small_{name}")).mkdir()
    small_models.export(name, folder)
    return folder


def cases(*kinds, share=None, corpus=True):
    """Parameters for a test over the cases of these kinds: the small ones, and with `corpus` the corpus's.

    The corpus holds up to four exports of each model. With `share`, from 0 to 3, the usual run takes one
    of each model and kind. Tests with different shares take different ones, and the full grid takes all.
    """
    small = [name for name, (kind, *_) in small_models.MODELS.items() if kind in kinds]
    parameters = [pytest.param(SmallCase(name), id=f"small_{name}") for name in small]
    for turn, ((model, kind), exports) in enumerate(_exports_by_model_and_kind().items()):
        if not corpus or kind not in kinds:
            continue
        usual = exports if share is None else [one_in_turn(exports[share:] + exports[:share], turn)]
        for case in exports:
            marks = (
                []
                if case in usual and (share is None or model not in _LARGE_MODELS)
                else [pytest.mark.full_grid]
            )
            parameters.append(pytest.param(case, id=case.folder.name, marks=marks))
    return parameters


@functools.cache
def _exports_by_model_and_kind():
    groups = {}
    for case in (Case(path.parent) for path in sorted(CORPUS.glob("*/case.json"))):
        groups.setdefault((case.folder.name.partition("__")[0], case.facts["kind"]), []).append(case)
    return groups


def onnx_node_tests():
    """ONNX's own tests of the indexing operators."""
    names = (
        "scatter",
        "scatterelements",
        "scatternd",
        "tensorscatter",
        "gather",
        "gatherelements",
        "gathernd",
    )
    for name in names:
        importlib.import_module(f"onnx.backend.test.case.node.{name}")
    found = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    return [
        case
        for case in found
        if [node.op_type.lower() for node in case.model.graph.node] in [[n] for n in names]
    ]
