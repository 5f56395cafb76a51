"""Reading every row of a table whose counterpart in the fixed model cannot be compared with it directly."""

import numpy as np

from trtscatter.analysis.domains import interval_math as im
from trtscatter.ir.nodes import attribute, label, operand
from trtscatter.runtime.cpu import RunError
from trtscatter.verify.changes.bench import Bench
from trtscatter.verify.changes.weights import ReadConstant
from trtscatter.verify.cutting import Piece, cut
from trtscatter.verify.inputs.constraints import sources
from trtscatter.verify.inputs.samples import Sample


def sweep(bench: Bench, table: ReadConstant) -> str | None:
    """Compare the models until every row of the table has been read. Return why they cannot pass, or None."""
    node, side = table.reader, table.side
    index, analysis = operand(node, 1), side.judge.analysis
    fact, problem = analysis.facts[index], f"the fixed model has other weights for the table of {label(node)}"
    if node.op_type != "Gather" or node not in side.positions:
        return f"{problem}, and they cannot be compared"
    rows = table.shape[attribute(node, "axis", 0)]
    low, high = im.static(im.of(fact))
    unread = np.zeros(rows, bool)
    unread[np.arange(max(low, -rows), min(high + 1, rows))] = True
    read_index = Piece(cut(side.judge.model, {}, {index.name or "": fact}))

    def mark_read(sample: Sample) -> None:
        unread[read_index(sample.arrays)[index.name or ""].ravel()] = False

    bench.renew()
    start = max(bench.samples, key=lambda sample: sum(array.size for array in sample.arrays.values()))
    dials = bench.input_dials(start, sorted(sources(analysis, [index])))
    try:
        for sample in bench.samples:
            mark_read(sample)
        while (wanted := np.flatnonzero(unread)).size and dials:
            arrays = {
                d.name: d.set_to(np.ones(d.values.shape, bool), d.allowed(wanted[: d.values.size].tolist()))
                for d in dials
            }
            sample = bench.changed(start, f"rows-from-{wanted[0]}", arrays)
            if not bench.spend(sample) or bench.compare(sample, None) not in ("equal", "tied"):
                break
            mark_read(sample)
            if np.count_nonzero(unread) == wanted.size:
                break
    except RunError as error:
        return f"{problem}, and its index could not be read: {error}"
    count = np.count_nonzero(unread)
    return f"{problem}, and no set of inputs read {count} of its {rows} rows" if count else None
