"""What every test shares, and what keeps the whole run within CI's time."""

import gc
import logging
import os
from collections import defaultdict

import pytest

from tests.support.grid import IS_FULL_GRID, one_in_turn

pytest_plugins = ["tests.support.builds", "tests.support.installed"]

# Each worker has a core of its own.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TRTSCATTER_CHECK_PASSES", "1")
# With PyTorch loaded, a full collection walks millions of objects. See `pytest_runtest_logfinish`.
gc.set_threshold(0)

_FOLDERS_THAT_COMPILE = ("tests/kernels/", "tests/plugin/")


@pytest.hookimpl(tryfirst=True)  # before `-k` changes whose turn it is
def pytest_collection_modifyitems(config, items):
    """Leave out the cases that only the full grid runs."""
    if IS_FULL_GRID:
        return
    left_out = {item for item in items if item.get_closest_marker("full_grid")}
    left_out |= _out_of_turn([item for item in items if item not in left_out])
    left_out |= _beyond_their_share([item for item in items if item not in left_out])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call():
    """Take pytest's handlers off PyTorch's trace log: with any, each export prints all its graphs."""
    logging.getLogger("torch.__trace").handlers.clear()


def pytest_collection_finish():
    """Put what the imports made out of the collector's reach."""
    gc.freeze()


def pytest_runtest_logfinish():
    """Collect only what this test made, so that no object is walked twice."""
    gc.collect(0)


def _out_of_turn(items):
    """`in_turn("a", "b")`: each case of a test gets the next values of these parameters, not all of them."""
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        if marker := item.get_closest_marker("in_turn"):
            case = [id(value) for name, value in item.callspec.params.items() if name not in marker.args]
            tests[item.function][tuple(case)].append(item)
    return {
        item
        for cases in tests.values()
        for turn, variants in enumerate(cases.values())
        for item in variants
        if item is not one_in_turn(variants, turn)
    }


def _beyond_their_share(items):
    """`one_in(3)`: of each three cases of a test that are left, one runs."""
    tests = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("one_in"):
            tests[item.function, marker.args[0]].append(item)
    return {
        item
        for (_, size), cases in tests.items()
        for turn, start in enumerate(range(0, len(cases), size))
        for item in cases[start : start + size]
        if item is not one_in_turn(cases[start : start + size], turn)
    }


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Give one worker all files that share compiled programs, so that none is built twice or waited for."""
    from xdist.scheduler import LoadFileScheduling

    class ByFileOrFolder(LoadFileScheduling):
        def _split_scope(self, nodeid):
            file = super()._split_scope(nodeid)
            return next((folder for folder in _FOLDERS_THAT_COMPILE if file.startswith(folder)), file)

    return ByFileOrFolder(config, log) if config.getvalue("dist") == "loadfile" else None
