"""Data-dependent sizes (counts), and their capacities: the lengths to which their axes are padded."""

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Interval
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Expr, Symbol


class Blocked(Exception):
    """Raised when a node cannot work on padded tensors. `reason` follows the node's name in a sentence."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy


def unknown_size() -> Blocked:
    return Blocked("takes a size that is computed from their count in a way that has no known bound")


def known(size: Dim | None) -> Dim:
    if size is None:
        raise unknown_size()
    return size


def misfit() -> Blocked:
    return Blocked(
        "has sizes that do not fit their count, so the file fails in every runtime",
        "TorchScript gets a broadcast in `x[mask] = v` wrong: use `trtscatter export`",
    )


class Counts:
    def __init__(self) -> None:
        self._capacities: dict[Symbol, Dim] = {}
        self._meanings: dict[Symbol, Dim] = {}
        # Small tensors of the original that are computed from a count.
        self.derived: set[ir.Value] = set()
        # The counts that are computed from values, and count no selection.
        self.computed: set[Symbol] = set()

    def new(self, count: ir.Value, capacity: Dim) -> Dim:
        """Return a new symbolic size for the run-time scalar `count`, which is at most `capacity`."""
        symbol = Symbol(("element", count, 0), count.name or "", 0, dims.largest(capacity))
        self._capacities[symbol] = capacity
        return symbol.dim

    def define(self, symbol: Symbol, size: Dim) -> None:
        """Record what a symbol of the original graph equals in the padded graph."""
        self._meanings[symbol] = size

    def is_defined(self, symbol: Symbol) -> bool:
        return symbol in self._meanings

    def resolve(self, size: Dim) -> Dim:
        """Rewrite a size of the original graph in symbols that outlive the replaced nodes."""
        return known(dims.substituted(size, self._meaning))

    def varies(self, size: Dim) -> bool:
        """Return whether the size depends on a count, so that an axis of this size is padded."""
        return any(symbol in self._capacities for symbol in im.roots(size))

    def capacity(self, size: Dim) -> Dim:
        """Return the length of an axis of this size, including its padding."""
        return dims.maximum(self._bound(size, upper=True), 0) if self.varies(size) else size

    def interval(self, size: Dim) -> Interval:
        """Return the bounds of a size over all counts."""
        return Interval(self._bound(size, upper=False), self._bound(size, upper=True))

    def require_fit(self, size: Dim, wanted: Dim) -> None:
        """Refuse two different expressions in the same counts, which agree at one count at most.

        The original fails at any other count, and padding would hide that failure.
        """
        if not (isinstance(size, Expr) and isinstance(wanted, Expr) and self.varies(size)):
            return
        are_plain = all(symbol.recipe[0] not in dims.DERIVED for symbol in size.symbols)
        if size != wanted and size.symbols == wanted.symbols and are_plain:
            raise misfit()

    def _meaning(self, symbol: Symbol) -> Dim | None:
        kind, first, _ = symbol.recipe
        is_open = kind in dims.DERIVED or (kind == "element" and first in self.derived)
        return self._meanings.get(symbol, None if is_open else symbol.dim)

    def _bound(self, size: Dim, *, upper: bool) -> Dim:
        if isinstance(size, int):
            return size
        total: Dim = 0
        for symbols, factor in size.ordered_terms():
            if len(symbols) > 1 and any(symbol.low < 0 for symbol in symbols):
                raise unknown_size()
            total += dims.product(self._symbol_bound(s, upper == (factor > 0)) for s in symbols) * factor
        return total

    def _symbol_bound(self, symbol: Symbol, upper: bool) -> Dim:
        if not self.varies(symbol.dim):
            return symbol.dim
        if symbol in self._capacities:
            return self._capacities[symbol] if upper else 0
        kind, first, second = symbol.recipe
        if kind == "Div" and self.varies(second):
            return self._bound(first, upper=True) if upper else 0
        return known(dims.DERIVED[kind](self._bound(first, upper=upper), self._bound(second, upper=upper)))
