"""A working copy of a model, with its facts and sites."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from trtscatter.analysis.accumulation import ACCUMULATING_OPSET, lost_accumulations
from trtscatter.analysis.declarations import forget_stale
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.precision import Precision
from trtscatter.analysis.site_search import find_sites
from trtscatter.analysis.sites import FORMS, Site
from trtscatter.errors import UsageError
from trtscatter.ir import plugin
from trtscatter.ir.nodes import SELECTORS, operator, opset
from trtscatter.ir.upgrade import upgraded
from trtscatter.passes.exporter.mask_indices import restore_masks
from trtscatter.passes.exporter.wrappers import remove_wrappers
from trtscatter.profiles.profile import Profile, Shapes

# The operators that a repair may replace, and that must therefore lie in the main graph.
_INDEXING = {*FORMS, "Mod", "OneHot"}


@dataclass(frozen=True)
class Analysis:
    """`model` computes what the original means. Its facts hold until it is edited."""

    model: ir.Model
    profile: Profile
    facts: Facts
    sites: list[Site]
    # If nodes that the original has around its scatters, and `model` has not.
    wrappers: list[ir.Node]
    original: ir.Model
    # Scatters that overwrite in the original, and add in `model`.
    accumulations: tuple[ir.Node, ...] = ()
    # NonZero nodes that list the axes of a reshaped mask in the original, and its positions in `model`.
    restored_masks: tuple[ir.Node, ...] = ()


def analyse(
    original: ir.Model,
    profile: Profile,
    samples: Mapping[str, Shapes] | None = None,
    precision: Precision | None = None,
    *,
    as_written: bool = False,
) -> Analysis:
    """With `as_written`, nothing is repaired that would change what the file computes."""
    model = original.clone()
    indexing = _indexing_functions(model)
    # The rows that a mask selects are followed into any function.
    bodies: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    selects = any(operator(node) in SELECTORS for body in bodies for node in body.all_nodes())
    _inline(model, lambda function: selects or function.identifier() in indexing)
    wrappers = remove_wrappers(model)
    masks = () if as_written else tuple(restore_masks(model))
    facts = Facts(model, profile, samples, precision)
    sites = find_sites(model, facts)
    # Another function may hide the type or rank of a site's operand.
    operands = [v for node in model.graph.all_nodes() if operator(node) in _INDEXING for v in node.inputs]
    is_known = all(facts[v].dtype is not None and facts[v].shape is not None for v in operands if v)
    if not (is_known and all(site.is_outlined for site in sites)) and _inline(model, lambda _: True):
        facts = Facts(model, profile, samples, precision)
        sites = find_sites(model, facts)
    forget_stale(model, facts)
    return Analysis(model, profile, facts, sites, wrappers, original, restored_masks=masks)


def analyse_as_sums(
    original: ir.Model, profile: Profile, samples: Mapping[str, Shapes], precision: Precision
) -> Analysis:
    """`analyse`, with each scatter that may have lost its sum taken to be one."""
    analysis = analyse(original, profile, samples, precision)
    if not lost_accumulations(analysis.sites):
        return analysis
    if opset(original) < ACCUMULATING_OPSET:
        analysis = analyse(upgraded(original, ACCUMULATING_OPSET), profile, samples, precision)
    nodes = tuple(site.node for site in lost_accumulations(analysis.sites))
    for node in nodes:
        node.attributes["reduction"] = ir.AttrString("reduction", "add")
    facts = Facts(analysis.model, profile, samples, precision)
    return replace(analysis, facts=facts, sites=find_sites(analysis.model, facts), accumulations=nodes)


def inline_functions(model: ir.Model) -> bool:
    """Whether there were any."""
    return _inline(model, lambda _: True)


def _indexing_functions(model: ir.Model) -> set[ir.OperatorIdentifier]:
    found: set[ir.OperatorIdentifier] = set()
    while True:
        more = {
            name
            for name, function in model.functions.items()
            if name[0] != plugin.DOMAIN
            and any(
                operator(node) in _INDEXING or node.op_identifier() in found for node in function.all_nodes()
            )
        }
        if more == found:
            return found
        found = more


def _inline(model: ir.Model, is_wanted: Callable[[ir.Function], bool]) -> bool:
    """A plugin node's function only stands in for the plugin, so it stays."""
    wanted = {
        name for name, found in model.functions.items() if name[0] != plugin.DOMAIN and is_wanted(found)
    }
    if not wanted:
        return False
    try:
        InlinePass(lambda function: function.identifier() in wanted)(model)
    except (ir.passes.PassError, ir.passes.InvariantError, ValueError) as error:
        raise UsageError(f"the model's local functions are not valid: {error.__cause__ or error}") from error
    return True
