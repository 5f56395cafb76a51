"""What every test shares, and what keeps the whole run within CI's time."""

import gc
import os
from collections import defaultdict

import pytest

# Each worker has a core of its own.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TRTSCATTER_CHECK_PASSES", "1")
# With PyTorch loaded, each full collection walks millions of objects.
gc.set_threshold(100_000, 20, 20)


@pytest.hookimpl(tryfirst=True)  # before `-k` changes whose turn it is
def pytest_collection_modifyitems(config, items):
    """`in_turn("a", "b")`: each case of a test gets the next values of these parameters, not all of them."""
    if os.environ.get("TRTSCATTER_FULL_GRID"):
        return
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        if marker := item.get_closest_marker("in_turn"):
            case = [id(value) for name, value in item.callspec.params.items() if name not in marker.args]
            tests[item.function][tuple(case)].append(item)
    left_out = {
        item
        for cases in tests.values()
        for turn, variants in enumerate(cases.values())
        for item in variants
        # Each round starts one further on, since the cases have a period of their own.
        if item is not variants[(turn + turn // len(variants)) % len(variants)]
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
