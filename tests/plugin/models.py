"""Models that hold plugin nodes, written without the lowering."""

from onnx import TensorProto, helper

from trtscatter.emit.plugin_function import definition


def plugin_model(inputs, *layers, opset=20, with_function=True, dynamic=None):
    """One node for each dict of attributes, all fed the same inputs. `dynamic` lists axes; None is all."""

    def declared_shape(array):
        return [None if dynamic is None or axis in dynamic else size for axis, size in enumerate(array.shape)]

    names = ["data", "indices", "updates"]
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), declared_shape(array)
        )
        for name, array in zip(names, inputs, strict=True)
    ]
    defaults = {"format_version": 1, "include_self": 1, "deterministic": 0, "count_bad_indices": 0}
    defaults |= {"plugin_version": "1", "plugin_namespace": ""}
    nodes, outputs = [], []
    for number, layer in enumerate(layers):
        made = [helper.make_value_info(f"output{number}", declared[0].type)]
        if layer.get("count_bad_indices"):
            made.append(helper.make_tensor_value_info(f"count{number}", TensorProto.INT32, [1]))
        made_names = [value.name for value in made]
        nodes.append(
            helper.make_node("TrtScatter", names, made_names, domain="trt.plugins", **defaults | layer)
        )
        outputs += made
    return helper.make_model(
        helper.make_graph(nodes, "plugin", declared, outputs),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid("trt.plugins", 1)],
        functions=[definition(opset, counts=len(made) == 2)] if with_function else [],
    )
