"""The conditions of `table.py` that take more than a line. Each is true only of a proved violation."""

import math

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.domains.onnx_inference import is_default, schema_of
from trtscatter.analysis.einsum import subscripts
from trtscatter.analysis.extremes import excessive_volume, is_selected_count
from trtscatter.analysis.fact import Interval
from trtscatter.analysis.host_steps import gives_a_size, static_volume
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import behind, fed_inputs, is_own, is_used, operand, operator, producer_of
from trtscatter.ir.operators import RANKINGS, Trait, having
from trtscatter.legality.use import Use, is_stored
from trtscatter.target_table import MAX_RANK

FLOAT32_INTEGERS = Interval(-(1 << 24), 1 << 24)
# Before the start of any axis, and far enough from the least int64 that a size can be added to it.
FAR_END = -(1 << 62)

# The highest opset that a standard release is known to take.
LAST_READ_OPSET = 24
# The exponential of a number within this bound, and a sum of many such, neither overflows nor vanishes.
_SAFE_EXPONENT = 60
_TAKES_UINT8 = frozenset({"Cast", "CastLike", "Equal", "Identity", "Shape", "Size", "If", "Loop", "Scan"})
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear")


def _entering(use: Use) -> list[ir.Value]:
    """Return the tensors that enter the engine at this node: its results, and operands that no node makes."""
    given = [value for value in use.node.inputs if value is not None and value.producer() is None]
    return [*given, *use.node.outputs]


def far_ends(use: Use) -> list[int]:
    """Return the operands of a Slice that count back by nearly 2^63 from a size that may be like n - 1."""
    found = []
    for position in (1, 2):
        ends = [] if (known := use.fact(position).elements) is None else list(known.flat)
        for axis, end in zip(use.fact(3).ints() or range(len(ends)), ends, strict=False):
            if dims.at_most(end, FAR_END - 1) and not _only_adds(use.shape[axis]):
                found.append(position)
    return found


def _only_adds(size: dims.Dim) -> bool:
    """Return whether the size is made of constants and input sizes by addition and multiplication alone."""
    if isinstance(size, int):
        return True
    is_plain = all(symbol.recipe[0] == "dim" for symbol in size.symbols) and im.is_made_of_input_sizes(size)
    return is_plain and min(size.terms.values()) > 0


def high_rank(use: Use) -> str | None:
    facts = use.analysis.facts
    if any(value and value.producer() and (facts[value].rank or 0) > MAX_RANK for value in use.node.inputs):
        return None  # reported where that operand is made
    rank = max(facts[value].rank or 0 for value in _entering(use))
    return f"with a tensor of {rank} axes; it takes {MAX_RANK}" if rank > MAX_RANK else None


def _excessive_volume(value: ir.Value | None, use: Use) -> int | None:
    facts = use.analysis.facts
    return excessive_volume(facts[value].shape, facts, use.target.largest_volume)


def large_volume(use: Use) -> str | None:
    most = max((_excessive_volume(value, use) or 0 for value in _entering(use)), default=0)
    if not most or any(
        value and value.producer() and _excessive_volume(value, use) for value in use.node.inputs
    ):
        return None
    return f"with a tensor of {most:,} elements; it takes fewer than 2^31"


def untyped_output(use: Use) -> bool:
    outputs = use.analysis.model.graph.outputs
    return any(value.is_graph_output() and not value.dtype and value in outputs for value in use.node.outputs)


def ends_in_empty_name(use: Use) -> bool:
    return use.node.inputs[-1] is None


def shares_empty_name(use: Use) -> bool:
    """Return whether the parser's topological sort meets the empty name twice, and calls it not unique."""
    if all(value.name for value in use.node.outputs):
        return False
    return sum(not value.name for node in use.node.graph or () for value in node.outputs) > 1


def later_attribute(use: Use) -> str | None:
    """Name an operand, or an attribute that is not at its default, that no standard release can know of."""
    if use.opset <= LAST_READ_OPSET:
        return None
    known, current = schema_of(use.op, LAST_READ_OPSET), schema_of(use.op, use.opset)
    if known is None or current is None:
        return None
    if added := [at for at in range(known.max_input, len(current.inputs)) if use.has(at)]:
        return f"with `{current.inputs[added[0]].name}`: it ignores that operand"
    later = (use.node.attributes.keys() & current.attributes.keys()) - known.attributes.keys()
    given = sorted(name for name in later if not is_default(use.node.attributes[name], current))
    return f"with `{given[0]}`: it ignores that attribute" if given else None


def missing_operator(use: Use) -> bool:
    return use.op in use.target.missing_operators


def foreign_type(use: Use) -> str | None:
    """Name a type of the node that the target lacks, unless the model's signature is refused for it."""
    names = {use.type_of(value) for value in (*use.node.inputs, *use.node.outputs)}
    if use.op == "Constant" or not (foreign := names & use.target.refused_io_types):
        return None
    model = use.analysis.model
    foreign -= {use.type_of(value) for value in (*fed_inputs(model).values(), *model.graph.outputs)}
    return f"of {min(foreign)}" if foreign else None


def _is_uint8_tensor(value: ir.Value | None, use: Use) -> bool:
    """Return whether the engine holds the value as uint8. The parser turns such constants into int32."""
    if value is None or use.type_of(value) != "uint8":
        return False
    while (node := value.producer()) and operator(node) in having(Trait.MOVES | Trait.GATHER):
        value = node.inputs[0] or value
    return not is_stored(value) and producer_of(value, *_QUANTISERS, "ConstantOfShape") is None


def uint8_operand(use: Use) -> bool:
    operands = use.node.inputs[:1] if use.op in _QUANTISERS else use.node.inputs
    are_uint8 = [_is_uint8_tensor(value, use) for value in operands]
    # Equal needs operands of one type, which a tensor and a constant no longer have.
    return any(are_uint8) and (use.op not in _TAKES_UINT8 or (use.op == "Equal" and not all(are_uint8)))


def inner_uint8(use: Use) -> bool:
    result = use.node.outputs[0]
    return _is_uint8_tensor(result, use) and not result.is_graph_output()


def stored_int8(use: Use) -> bool:
    """Return whether the node reads an int8 constant. The builder takes that for a quantised weight."""
    operands = use.node.inputs[:1] if use.op in ("CastLike", "Clip") else use.node.inputs
    if not any(is_stored(value) and use.type_of(value) == "int8" for value in operands):
        return False
    # The parser copies a zero point, also through an Identity.
    uses = use.node.outputs[0].uses() if use.op == "Identity" else ()
    is_zero_point = uses and all(operator(user) in _QUANTISERS and at == 2 for user, at in uses)
    return use.op not in (*_QUANTISERS, "Shape", "Size") and not is_zero_point


def reads_back_too_much(use: Use) -> bool:
    """Return whether the node reduces a dynamic tensor to a size that the builder cannot compute."""
    result, facts = use.node.outputs[0], use.analysis.facts
    if result not in use.analysis.after_short_parts or static_volume(result, facts) != 1:
        return False
    is_reduced = any(value and not dims.is_static(facts[value].sizes) for value in use.node.inputs)
    return is_reduced and gives_a_size(result)


def refused_cast(use: Use) -> str | None:
    pair, target = {use.type, use.result_type}, use.target
    if "" in pair or pair & target.refused_io_types or use.fact(0).tensor is not None:
        return None
    neighbours = [operand(use.node, 0).producer(), *use.node.outputs[0].consumers()]
    # The builder drops a cast to or from a quantised value.
    if any(operator(node) in _QUANTISERS for node in neighbours):
        return None
    is_refused = "uint8" in pair and not target.casts_uint8_freely and pair & {"int32", "int64", "bool"}
    return f"from {use.type} to {use.result_type}" if is_refused or pair - target.cast_types else None


def reduction(use: Use) -> str:
    """Return what the target does with the scatter's `reduction`, or "" if it has none."""
    if use.get("reduction", "none") == "none":
        return ""
    return use.target.nd_reduction if use.op == "ScatterND" else use.target.elements_reduction


def refused_by_nvidia_plugin(use: Use) -> bool:
    is_refused = (
        use.type not in {"", *use.target.nvidia_plugin_types} or use.type_of(use.operand(1)) == "int32"
    )
    return reduction(use) == "nvidia_plugin" and is_refused


def long_index(use: Use) -> bool:
    pairs = zip(use.fact(1).sizes, use.shape, strict=True)
    is_longer = any(dims.is_static(pair) and not dims.at_most(*pair) for pair in pairs)
    return is_longer and use.target.asserts_index_size and reduction(use) in ("", "ignored")


def ignored_axes(use: Use) -> bool:
    return use.has(1) and use.fact(1).shape not in ((0,), (use.fact(0).rank,))


def has_no_axes(use: Use) -> bool:
    return use.fact(1).shape == (0,) if use.has(1) else not use.get("axes")


def partial_shape(use: Use) -> bool:
    rank, start, end = use.fact(0).rank, use.get("start", 0), use.get("end")
    return (start, end) != (0, None) if rank is None else len(range(rank)[start:end]) != rank


def uneven_split(use: Use) -> bool:
    if use.has(1) or "num_outputs" not in use.node.attributes:
        return False
    shape, count = use.fact(0).shape, len(use.node.outputs)
    part = None if shape is None else dims.quotient(shape[use.get("axis", 0)], count)
    return shape is None or part is None or part * count != shape[use.get("axis", 0)]


def negative_pads(use: Use) -> bool:
    pads = use.fact(1).ints() if is_stored(use.operand(1)) else use.get("pads")
    return min(pads or [0]) < 0


def may_not_be_finite(use: Use) -> bool:
    interval = use.fact(0).float_interval
    is_finite = interval and not interval.may_be_nan and math.isfinite(interval.high - interval.low)
    return "float" in use.type and not is_finite


def exponential_may_overflow(use: Use) -> bool:
    interval = use.fact(0).float_interval
    is_small = interval and max(-interval.low, interval.high) <= _SAFE_EXPONENT and use.type != "float16"
    return "float" in use.type and not is_small


def has_infinite_bound(use: Use) -> bool:
    """Return whether a Clip becomes an activation layer, whose two parameters must be finite."""
    bounds = use.node.inputs[1:]
    is_activation = "float" in use.type and all(map(is_stored, bounds))
    return is_activation and any(math.isinf(use.analysis.facts[value].uniform or 0) for value in bounds)


def rounds_in_float32(use: Use) -> bool:
    is_narrow = use.type == "int32" or (use.type == "int64" and not use.target.has_int64)
    return is_narrow and not im.within(im.of(use.fact(0)), FLOAT32_INTEGERS)


def early_axis(use: Use) -> bool:
    return use.rank - use.get("axis", -1 if use.op in RANKINGS else 0) % use.rank > use.target.top_k_axes


def large_k(use: Use) -> str | None:
    (k,) = use.fact(1).ints() or [use.get("k", 0)]
    return f"with K = {k}; it takes {use.target.largest_top_k}" if k > use.target.largest_top_k else None


def resizes_listed_axes(use: Use) -> bool:
    return "axes" in use.node.attributes and [a % use.rank for a in use.get("axes")] != [*range(use.rank)]


def resizes_beside_dynamic_axis(use: Use) -> bool:
    if not resizes_listed_axes(use) or not is_stored(use.operand(3)):
        return False
    resized = {axis % use.rank for axis in use.get("axes")}
    return not dims.is_static(size for axis, size in enumerate(use.shape) if axis not in resized)


def resizes_outer_axes(use: Use) -> bool:
    inner = {"linear": 3, "cubic": 2}.get(use.get("mode"))
    position = 2 if use.op == "Resize" and use.opset >= 11 else 1
    if inner is None or "axes" in use.node.attributes or not is_stored(use.operand(position)):
        return False
    scales = use.fact(position).constant()
    return scales is not None and bool((scales[:-inner] != 1).any())


def ignored_output_shape(use: Use) -> bool:
    if (wanted := use.get("output_shape")) is None or not use.get("auto_pad", "").startswith("SAME"):
        return False
    sizes = use.shape[2:]
    strides = use.get("strides", [1] * len(sizes))
    return list(wanted[-len(sizes) :]) != [size * step for size, step in zip(sizes, strides, strict=True)]


def _einsum_terms(use: Use) -> list[str]:
    return subscripts(use.get("equation"), [len(use.fact(at).sizes) for at in range(len(use.node.inputs))])[0]


def einsum_diagonal(use: Use) -> bool:
    return any(len(set(term)) < len(term) for term in _einsum_terms(use))


def einsum_broadcast(use: Use) -> bool:
    axes = [
        pair
        for at, term in enumerate(_einsum_terms(use))
        for pair in zip(term, use.fact(at).sizes, strict=True)
    ]
    return any((label, 1) in axes and size != 1 for label, size in axes)


def elu_after_loop(use: Use) -> bool:
    """Return whether this Elu follows a loop, and either feeds a loop or is not the only such Elu."""
    found = use.analysis.elus_after_loops
    return use.node in found and (found[use.node] or len(found) > 1)


def differing_directions(use: Use) -> bool:
    lists = [list(use.get(name, ())) for name in ("activations", "activation_alpha", "activation_beta")]
    differs = any(each[: len(each) // 2] != each[len(each) // 2 :] for each in lists)
    return use.get("direction") == "bidirectional" and differs


def _branch_shapes(use: Use) -> list[tuple[dims.Shape, dims.Shape]]:
    if is_stored(use.operand(0)):
        return []
    results = (use.get(name).outputs for name in ("then_branch", "else_branch"))
    pairs = (
        (use.analysis.facts[a].shape, use.analysis.facts[b].shape) for a, b in zip(*results, strict=True)
    )
    return [(a, b) for a, b in pairs if a is not None and b is not None]


def branches_differ_in_rank(use: Use) -> bool:
    return any(len(a) != len(b) for a, b in _branch_shapes(use))


def branches_differ_in_size(use: Use) -> bool:
    sizes = [pair for a, b in _branch_shapes(use) if len(a) == len(b) for pair in zip(a, b, strict=True)]
    return any(dims.is_static(pair) and 1 not in pair and pair[0] != pair[1] for pair in sizes)


def has_no_trip_count(use: Use) -> bool:
    """Return whether the parser sees no trip count. It drops the huge one that stands for `while`."""
    return not use.has(0) or (is_stored(use.operand(0)) and (use.fact(0).ints() or [0])[0] >= dims.MAX_SIZE)


def has_scan_outputs(use: Use) -> bool:
    return len(use.node.outputs) > max(len(use.node.inputs) - 2, 0)


def reads_body_input(use: Use, position: int) -> bool:
    return is_used(use.get("body").inputs[position])


def never_stops_early(use: Use) -> bool:
    body = use.get("body")
    going = behind(body.outputs[0], "Identity")
    return going is body.inputs[1] or bool(use.analysis.facts[going].uniform)


def quantises_rows_for_columns(use: Use) -> bool:
    scales = use.fact(1).sizes
    return "axis" not in use.node.attributes and scales not in ((), (1,)) and scales == use.shape[1:2]


def asymmetric(use: Use) -> bool:
    zero_point = use.fact(2).constant()
    return zero_point is not None and bool(zero_point.astype(float).any())


def has_unusable_scale(use: Use) -> bool:
    scale = use.fact(1).constant() if is_stored(use.operand(1)) else None
    return scale is not None and bool((scale.astype(float) <= 0).any())


def unsupported_attention(use: Use) -> str | None:
    forms = {
        "with further outputs": len(use.node.outputs) > 1,
        "with a past key and value": use.has(4),
        "with `softcap`": use.get("softcap"),
        "with `softmax_precision`": "softmax_precision" in use.node.attributes,
        "with a mask and `is_causal`": use.has(3) and use.get("is_causal"),
    }
    if found := next((form for form, applies in forms.items() if applies), None):
        return found
    widths = use.fact(1).sizes[-1], use.fact(2).sizes[-1]
    return "with keys and values of two widths" if dims.is_static(widths) and len(set(widths)) > 1 else None


def lacks_attention_kernel(use: Use) -> bool:
    """Return whether no fused kernel fits. None is needed for one query, or for the plain 3-D form."""
    heads = use.get("q_num_heads", 1) if use.rank == 3 else 1
    is_plain = use.rank == 3 and heads == use.get("kv_num_heads") and not (use.has(3) or use.get("is_causal"))
    is_narrow = isinstance(use.shape[-1], int) and use.shape[-1] < 16 * heads
    return (use.type == "float32" or is_narrow) and use.shape[-2] != 1 and not is_plain


def is_dynamic(size: dims.Dim) -> bool:
    """Return whether the size follows an input or a mask. The builder may know any other unknown size."""
    return any(root.recipe[1].producer() is None or is_selected_count(root) for root in im.roots(size))


def is_absolute(use: Use) -> bool:
    return producer_of(operand(use.node, 0), "Abs", "Relu") is not None


def may_average_no_samples(use: Use) -> bool:
    """Return whether a RoiAlign takes no sample in an empty box. The copy that `fix` makes is guarded."""
    is_aligned = use.opset >= 16 and use.get("coordinate_transformation_mode") != "output_half_pixel"
    is_adaptive_average = use.get("mode") != "max" and use.get("sampling_ratio", 0) <= 0
    return is_aligned and is_adaptive_average and not is_own(use.node)


def has_unequal_pads(use: Use) -> bool:
    pads = list(use.get("pads", ()))
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :]


def has_odd_nibbles(use: Use) -> bool:
    count = dims.product(use.shape)
    return (
        bool({use.type, use.result_type} & {"int4", "float4_e2m1fn"})
        and isinstance(count, int)
        and count % 2 == 1
    )


def gets_uniform_bias(use: Use) -> bool:
    """Whether the builder would fold `y + 1.0` into the bias of a dynamic 1-D convolution. That fails."""
    facts = use.analysis.facts

    def shown(value: ir.Value) -> list[ir.Value]:
        copies = [node for node in value.consumers() if operator(node) in ("Cast", "Expand", "Identity")]
        return [each.outputs[0] for each in copies]

    def holds_one_number(value: ir.Value | None) -> bool:
        maker = None if value is None else producer_of(value, *having(Trait.ELEMENTWISE))
        if facts[value].uniform is not None or maker is None:
            return facts[value].uniform is not None
        return all(facts[each].uniform is not None for each in maker.inputs if each is not None)

    if use.rank != 3 or dims.is_static(use.shape):
        return False
    users = (node for value in reachable([use.node.outputs[0]], shown) for node in value.consumers())
    return any(
        operator(node) in ("Add", "Sub", "Sum") and any(map(holds_one_number, node.inputs)) for node in users
    )
