"""The plugin's nodes as ONNX local functions, which let onnxruntime run a model that holds them.

One body serves every node of a kind, whatever its attributes, type and rank: TensorRT ignores overloads and
gives each caller the first body. Each body begins with a string tensor, which TensorRT lacks, so a
TensorRT without the plugin refuses the model. A runtime that folds the string away and passes the rest
to TensorRT is safe too: each scatter is 1-D with offsets in range, which NVIDIA's plugin computes rightly.
"""

import onnx
import onnx_ir as ir
from onnx import TensorProto

from trtscatter.analysis.sites import REDUCTIONS
from trtscatter.ir import plugin
from trtscatter.ir.nodes import opset
from trtscatter.target import Target

# The first opset in which ScatterElements has the reductions max and min.
LOWEST_OPSET = 18

# TensorRT names the node that it cannot parse, so the name is the remedy.
_REFUSED_NODE = "load_the_trtscatter_plugin_library_into_TensorRT_10_7_or_later"

_OPENING = f"""
    reduction_text = Constant <value_string: string = @reduction> ()
    known_number = ai.onnx.ml.LabelEncoder <
        keys_strings = [{", ".join(f'"{name}"' for name in REDUCTIONS)}],
        values_int64s = {list(range(len(REDUCTIONS)))},
        default_int64 = {len(REDUCTIONS)}> (reduction_text)
    numbers = Constant <value_ints = {list(range(len(REDUCTIONS)))}> ()
    reduction_number = Gather (numbers, known_number)  # fails for an unknown reduction
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    flat = Constant <value_ints = [-1]> ()
"""

_MEAN_DIVISOR = """
    ones = Expand (one, offsets_shape)
    own_weights = Expand (own_weight, cells_shape)
    shares = ScatterElements <reduction = "add"> (own_weights, offsets, ones)
    whole_divisor = Where (is_written, shares, one)
    divisor = CastLike (whole_divisor, values)
"""
_FLOOR_DIVIDE = """
    truncated = Div (sums, divisor)
    multiple = Mul (truncated, divisor)
    is_too_high = Greater (multiple, sums)
    excess = CastLike (is_too_high, sums)
    mean_result = Sub (truncated, excess)
"""
_DIVIDE = "mean_result = Div (sums, divisor)"


def _offsets(indices: str) -> str:
    """Return ONNX text that computes each update's flat offset into the data.

    The axis is padded by one slice. Bad indices write there, and it is cut off at the end.
    """
    return f"""
        own_weight = Constant <value_int: int = @include_self> ()
        shape = Shape (data)
        updates_shape = Shape (updates)
        ranks = Shape (shape)  # onnxruntime's optimiser takes Size (shape) for the product of its elements
        rank = ReduceSum <keepdims = 0> (ranks)
        axes = Range (zero, rank, one)
        axis_number = Gather (axes, given_axis)
        size = Gather (shape, axis_number)
        is_axis = Equal (axes, axis_number)
        origin = Mul (axes, zero)
        growth = Cast <to = 7> (is_axis)
        pads = Concat <axis = 0> (origin, growth)
        padded_shape = Add (shape, growth)
        is_inner = Greater (axes, axis_number)
        inner_sizes = Where (is_inner, shape, one)
        stride = ReduceProd <keepdims = 0> (inner_sizes)

        {_wrapped(indices, "size", "targets")}
        bad_flags = Cast <to = 7> (targets_is_bad)
        bad_list = Reshape (bad_flags, flat)
        bad_total = ReduceSum (bad_list)
        bad_count = Cast <to = 6> (bad_total)

        cell_count = ReduceProd <keepdims = 0> (padded_shape)
        cells = Range (zero, cell_count, one)
        grid = Reshape <allowzero = 1> (cells, padded_shape)
        first_slice_ends = Where (is_axis, one, updates_shape)
        first_slice = Slice (grid, origin, first_slice_ends)
        steps = Mul (targets, stride)
        offset_grid = Add (first_slice, steps)
        expanded_offsets = Expand (offset_grid, updates_shape)
        offsets = Reshape (expanded_offsets, flat)

        update_count = Size (updates)
        update_numbers = Range (zero, update_count, one)
        cells_shape = Shape (cells)
        no_update = Expand (flat, cells_shape)
        last_update = ScatterElements <reduction = "max"> (no_update, offsets, update_numbers)
        is_written = GreaterOrEqual (last_update, zero)
        forgets_own = Equal (own_weight, zero)
        is_reset = And (is_written, forgets_own)
    """


def _wrapped(index: str, size: str, result: str) -> str:
    """Return ONNX text that wraps a negative index, and maps one that is out of range to `size`."""
    return f"""
        {result}_wide = Cast <to = 7> ({index})
        {result}_is_negative = Less ({result}_wide, zero)
        {result}_shift = Where ({result}_is_negative, {size}, zero)
        {result}_shifted = Add ({result}_wide, {result}_shift)
        {result}_is_below = Less ({result}_shifted, zero)
        {result}_is_above = GreaterOrEqual ({result}_shifted, {size})
        {result}_is_bad = Or ({result}_is_below, {result}_is_above)
        {result} = Where ({result}_is_bad, {size}, {result}_shifted)
    """


def declare_plugin(model: ir.Model, target: Target) -> None:
    """Import the plugin nodes' domain, and give them their functions only if the target ignores those."""
    if not target.takes_our_plugin or not plugin.plugin_nodes(model):
        return
    model.opset_imports.setdefault(plugin.DOMAIN, 1)
    for name in plugin.LAYERS:
        model.functions.pop(name, None)
    if target.prefers_plugin_to_function:
        _add_functions(model)


def runnable(model: ir.Model) -> ir.Model:
    """Return a model that onnxruntime can run: itself, or a copy with its plugin nodes' functions added."""
    if all(node.op_identifier() in model.functions for node in plugin.plugin_nodes(model)):
        return model
    model = model.clone()
    _add_functions(model)
    return model


def _add_functions(model: ir.Model) -> None:
    if opset(model) < LOWEST_OPSET:
        return
    nodes = plugin.plugin_nodes(model)
    scatters = [node for node in nodes if plugin.layer_of(node) is plugin.SCATTER]
    counts = any(len(node.outputs) > 1 for node in scatters)
    # onnxruntime wants each node to have all of its function's outputs.
    for node in scatters:
        if counts and len(node.outputs) == 1:
            node.resize_outputs(2)
            node.outputs[1].name = f"{node.outputs[0].name}/bad_count"
            node.attributes["count_bad_indices"] = ir.AttrInt64("count_bad_indices", 1)
    for name, layer in plugin.LAYERS.items():
        if any(plugin.layer_of(node) is layer for node in nodes):
            function = definition(opset(model), counts=counts, layer=layer)
            model.functions[name] = ir.serde.deserialize_function(function)
    model.ir_version = max(model.ir_version, 8)  # the first IR version with local functions


def definition(
    version: int, *, counts: bool, layer: plugin.PluginLayer = plugin.SCATTER
) -> onnx.FunctionProto:
    """Return the layer's local function for opset `version`, which must be LOWEST_OPSET or later."""
    outputs, body = {
        plugin.SCATTER: ("output, bad_count" if counts else "output", _scatter_body),
        plugin.ORDER: ("sorted_indices, order", _order_body),
        plugin.MESSAGES: ("output", _messages_body),
    }[layer]
    attributes = ", ".join(layer.attributes(**dict.fromkeys(layer.fields, 0)))
    function = onnx.parser.parse_function(f"""
        <domain: "{plugin.DOMAIN}", opset_import: ["": {version}, "ai.onnx.ml": 2]>
        {layer.name} <{attributes}> ({", ".join(layer.inputs)}) => ({outputs}) {{ {body()} }}""")
    function.node[0].name = _REFUSED_NODE
    return function


def _scatter_body() -> str:
    return f"""
        {_OPENING}
        given_axis = Constant <value_int: int = @axis> ()
        {_offsets("indices")}
        half = Constant <value_float = 0.5> ()
        typed_half = CastLike (half, data)
        is_float = Cast <to = 9> (typed_half)
        result = If (is_float) <
            then_branch = floats () => (converted) {{ {_computed_in(TensorProto.FLOAT)} }},
            else_branch = integers () => (converted) {{ {_computed_in(TensorProto.INT64)} }}>
        output = Reshape <allowzero = 1> (result, shape)
    """


def _order_body() -> str:
    """Return the body of TrtScatterOrder, a stable sort: ONNX's TopK keeps equal values in their order."""
    return f"""
        version_text = Constant <value_string: string = @plugin_version> ()
        zero = ai.onnx.ml.LabelEncoder <keys_strings = ["1"], values_int64s = [0]> (version_text)
        size = Shape (bins)
        {_wrapped("indices", "size", "targets")}
        count = Shape (indices)
        ascending, positions = TopK <axis = 0, largest = 0> (targets, count)
        sorted_indices = Cast <to = 6> (ascending)
        order = Cast <to = 6> (positions)
    """


def _messages_body() -> str:
    """Return the body of TrtScatterMessages, which gathers rows, weights them and scatters them.

    A bad source reads an added row of zeros. The messages are float32, whatever the type of the rows.
    """
    return f"""
        {_OPENING}
        given_axis = Constant <value_int = 0> ()
        row_count = Shape <end = 1> (rows)
        edge_sources = Gather (sources, order)
        {_wrapped("edge_sources", "row_count", "row_numbers")}
        one_more_row = Constant <value_ints = [0, 0, 1, 0]> ()
        wide_rows = Cast <to = 1> (rows)
        all_rows = Pad (wide_rows, one_more_row)
        gathered = Gather (all_rows, row_numbers)

        edge_count = Shape (order)
        heads = Shape <start = 1> (weights)
        width = Shape <start = 1> (rows)
        weights_shape = Concat <axis = 0> (edge_count, heads)
        wide_weights = Cast <to = 1> (weights)
        all_weights = Expand (wide_weights, weights_shape)
        edge_weights = Gather (all_weights, order)
        some_heads = Max (heads, one)  # an empty batch has none
        head_width = Div (width, some_heads)
        by_head_shape = Concat <axis = 0> (weights_shape, head_width)
        by_head = Reshape <allowzero = 1> (gathered, by_head_shape)
        factors = Unsqueeze (edge_weights, flat)
        products = Mul (by_head, factors)
        messages_shape = Shape (gathered)
        updates = Reshape <allowzero = 1> (products, messages_shape)

        row_indices = Unsqueeze (indices, flat)
        {_offsets("row_indices")}
        {_computed_in(TensorProto.FLOAT)}
        output = Reshape <allowzero = 1> (converted, shape)
    """


def _computed_in(wide_type: int) -> str:
    is_float = wide_type == TensorProto.FLOAT
    branches = {
        "none": "none_result = Where (is_written, last_value, own)",
        "add": _scatter("add_result", "add", "nought"),
        "mul": _scatter("mul_result", "mul", "unit"),
        "max": _extreme("max", is_float),
        "min": _extreme("min", is_float),
        "mean": f"""{_scatter("sums", "add", "nought")} offsets_shape = Shape (offsets)
            {_MEAN_DIVISOR} {_DIVIDE if is_float else _FLOOR_DIVIDE}""",
    }
    return f"""
        wide_data = Cast <to = {wide_type}> (data)
        padded = Pad (wide_data, pads)
        own = Reshape (padded, flat)
        wide_updates = Cast <to = {wide_type}> (updates)
        values = Reshape (wide_updates, flat)
        nought = CastLike (zero, values)
        unit = CastLike (one, values)
        filler = CastLike (flat, values)
        candidates = Concat <axis = 0> (values, filler)
        last_value = Gather (candidates, last_update)
        {_switch("reduced", branches)}
        reduced_grid = Reshape <allowzero = 1> (reduced, padded_shape)
        trimmed = Slice (reduced_grid, origin, shape)
        converted = CastLike (trimmed, data)
    """


def _scatter(result: str, reduction: str, start: str) -> str:
    """Return ONNX text for one reducing scatter. With include_self=0, written cells begin at `start`."""
    return f"""
        starts = Where (is_reset, {start}, own)
        {result} = ScatterElements <reduction = "{reduction}"> (starts, offsets, values)
    """


def _extreme(reduction: str, is_float: bool) -> str:
    if not is_float:
        return _scatter(f"{reduction}_result", reduction, "last_value")
    # onnxruntime's max and min lose a NaN; its sum does not.
    return f"""
        {_scatter("extremes", reduction, "last_value")}
        start_is_nan = IsNaN (starts)
        value_is_nan = IsNaN (values)
        start_nans = Where (start_is_nan, starts, nought)
        value_nans = Where (value_is_nan, values, nought)
        nans = ScatterElements <reduction = "add"> (start_nans, offsets, value_nans)
        has_nan = IsNaN (nans)
        {reduction}_result = Where (has_nan, nans, extremes)
    """


def _switch(result: str, branches: dict[str, str]) -> str:
    """Return ONNX text that selects a branch by the reduction, in nested Ifs. NAME computes NAME_result."""
    (name, body), *others = branches.items()
    if not others:
        return f"{body} {result} = Identity ({name}_result)"
    return f"""
        {name}_number = Constant <value_int = {REDUCTIONS.index(name)}> ()
        is_{name} = Equal (reduction_number, {name}_number)
        {result} = If (is_{name}) <
            then_branch = {name} () => ({name}_result) {{ {body} }},
            else_branch = not_{name} () => (after_{name}) {{ {_switch(f"after_{name}", dict(others))} }}>
    """
