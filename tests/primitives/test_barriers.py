"""Fusion barriers go where the builder would take minutes, and nowhere else."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_strictly


def chased(steps, bins):
    """A sum by an index that went through a chain in which each step reads the one before three times."""
    chain = " ".join(
        f"g{n} = Gather(table, i{n})  b{n} = Less(g{n}, i{n})  i{n + 1} = Where(b{n}, g{n}, i{n})"
        for n in range(steps)
    )
    return parse(f"""g (int64[5000] i0, int64[{bins}] table, float[5000] x, float[{bins}] data)
        => (float[{bins}] out) {{ {chain}  out = ScatterElements<reduction="add">(data, i{steps}, x) }}""")


@pytest.mark.parametrize("bins", [8, 40_000])
def test_only_a_long_chain_is_stored_before_its_pairs_are_compared(bins):
    short, long = (
        trtscatter.fix(chased(steps, bins), target="rtx", verify=False).fixed_model for steps in (2, 16)
    )
    assert count_nodes(long, "ScatterElements") == count_nodes(short, "ScatterElements") + 1
    assert rtx_refusal(long) is None
    random = np.random.default_rng(0)
    index, table = random.integers(bins, size=5000), random.integers(bins, size=bins)
    inputs = {"i0": index, "table": table, "x": np.ones(5000, np.float32), "data": np.zeros(bins, np.float32)}
    for _ in range(16):
        index = np.minimum(table[index], index)
    np.testing.assert_array_equal(run_strictly(long, inputs)[0], np.bincount(index, minlength=bins))
