"""Telling from the source whether the text or the hash of a size can steer the model."""

import ast
import linecache
import re
from dataclasses import dataclass
from functools import lru_cache, reduce
from types import FrameType
from typing import Any

_MESSAGE_CALL = re.compile(
    r"print|(^|[._])log(ger|ging)?(\.|$|_(?!softmax|prob|sigmoid))|warn|debug|info$"
    r"|check($|_with|_value|_index)|assert|write$|record_function|nvtx|(error|exception)$",
    re.IGNORECASE,
)
_TEXT_FUNCTIONS = {"str", "repr", "ascii", "format", "join"}
# Nodes whose value holds the text of their operands, and does not depend on it otherwise.
_CARRIERS = (ast.JoinedStr, ast.FormattedValue, ast.BinOp, ast.keyword, ast.Starred, ast.Tuple, ast.List)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# How a key shows a symbol of the trace.
_SYMBOL = re.compile(r"[su]\d")


@dataclass
class SizeUse:
    """The line of the model's code that asks for the text or the hash of a size."""

    frame: FrameType
    # The size for the example inputs.
    example: Any

    def __post_init__(self) -> None:
        text = "".join(linecache.getlines(self.frame.f_code.co_filename, self.frame.f_globals))
        self._tree, self._parents = _parsed(text)
        line, nodes = self.frame.f_lineno, (x for x in self._parents if isinstance(x, ast.expr))
        self._here = [x for x in nodes if x.lineno <= line <= (x.end_lineno or 0)]

    def is_harmless_text(self) -> bool:
        """Whether all text made on the line goes to a log, an error or the key of a cache."""
        if texts := [node for node in self._here if _makes_text(node)]:
            return all(self._is_harmless(node, set()) for node in texts)
        return any(map(_is_message_call, self._here))

    def is_harmless_hash(self) -> bool:
        """Whether the line looks in a cache, and tests no other table for a key."""
        keys = {node: self._is_cache_key(node) for node in self._here if self._table_of(node) is not None}
        tests = [
            is_cached for key, is_cached in keys.items() if not isinstance(self._parents[key], ast.Subscript)
        ]
        return any(keys.values()) and all(tests)

    def _is_harmless(self, node: ast.AST, followed: set[ast.AST]) -> bool:
        """Whether the text that this expression gives is put to no other use."""
        if node in followed:
            return True
        followed.add(node)
        parent = self._parents[node]
        if isinstance(parent, ast.Raise | ast.Expr) or _is_message_call(parent) or self._is_cache_key(node):
            return True
        if isinstance(parent, ast.Assert):
            return node is parent.msg
        uses = [parent] if _carries(parent, node) else self._later_uses(parent)
        return uses is not None and all(self._is_harmless(use, followed) for use in uses)

    def _later_uses(self, statement: ast.AST) -> list[ast.AST] | None:
        """The expressions in this file that read what the statement stores or returns; None if unknown."""
        scope = self._scope(statement)
        if isinstance(statement, ast.Return) and isinstance(scope, _FUNCTIONS):
            return [
                x for x in self._parents if isinstance(x, ast.Call) and _name(x.func) == scope.name
            ] or None
        if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
            target = statement.targets[0]
        elif isinstance(statement, ast.AugAssign | ast.AnnAssign):
            target = statement.target
        elif isinstance(statement, ast.Call) and isinstance(method := statement.func, ast.Attribute):
            target = method.value if method.attr == "append" else statement
        else:
            return None
        if not isinstance(target, ast.Name | ast.Attribute):
            return None
        is_local = isinstance(target, ast.Name) and not isinstance(statement, ast.Call)
        is_local &= not any(isinstance(x, ast.Global | ast.Nonlocal) for x in ast.walk(scope))
        return [
            x
            for x in ast.walk(scope if is_local else self._tree)
            if isinstance(x, type(target)) and _name(x) == _name(target) and isinstance(x.ctx, ast.Load)
            if _name(self._parents[x]) != "append"
        ]

    def _table_of(self, key: ast.AST) -> ast.expr | None:
        """The table in `table[key]`, `key in table` or `table.get(key)`."""
        match self._parents[key]:
            case ast.Subscript(table, used) | ast.Compare(used, [ast.In() | ast.NotIn()], [table]):
                return table if used is key else None
            case ast.Call(ast.Attribute(table, "get"), [used, *_]) if used is key:
                return table
        return None

    def _is_cache_key(self, key: Any) -> bool:
        """Whether it is looked up in a dict that its function fills under that key.

        A symbol misses, so the entry is made in the trace, for any size. One that is there already may differ
        from it, unless it is for the example's size, which is compared.
        """
        if (table := self._table_of(key)) is None:
            return False
        entry, nodes = ast.unparse(ast.Subscript(table, key, ast.Store())), ast.walk(self._scope(key))
        if not any(ast.unparse(x) == entry for x in nodes if isinstance(getattr(x, "ctx", None), ast.Store)):
            return False
        root, *attributes = ast.unparse(table).split(".")
        entries = {**self.frame.f_globals, **self.frame.f_locals}.get(root)
        entries = reduce(lambda owner, name: getattr(owner, name, None), attributes, entries)
        return isinstance(entries, dict) and all(
            _SYMBOL.search(text) or str(self.example) in re.findall(r"\d+", text)
            for text in map(repr, entries)
        )

    def _scope(self, node: ast.AST) -> ast.AST:
        while not isinstance(node, (*_FUNCTIONS, ast.Module)):
            node = self._parents[node]
        return node


@lru_cache(maxsize=8)
def _parsed(text: str) -> tuple[ast.AST, dict[ast.AST, ast.AST]]:
    """Return the syntax tree, which is empty if the text is no Python, and the parent of each node."""
    try:
        tree = ast.parse(text)
    except SyntaxError:
        tree = ast.parse("")
    return tree, {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _makes_text(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return any(
            _name(x) in _TEXT_FUNCTIONS for x in (node.func, *node.args[:1] * (_name(node.func) == "map"))
        )
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        return isinstance(node.left, ast.Constant) and isinstance(node.left.value, str)
    return isinstance(node, ast.JoinedStr)


def _is_message_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_MESSAGE_CALL.search(ast.unparse(node.func)))


def _carries(parent: ast.AST, node: ast.AST) -> bool:
    if isinstance(parent, ast.IfExp):
        return node is not parent.test
    if isinstance(parent, ast.GeneratorExp | ast.ListComp):
        return node is parent.elt
    return isinstance(parent, (*_CARRIERS, ast.Lambda)) or _makes_text(parent)
