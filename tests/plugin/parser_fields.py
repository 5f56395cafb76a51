"""parser_fields.py MODEL LAYER: prints, as JSON, the fields that the ONNX parser gives the first such node.

TensorRT-RTX has the only parser that runs without a GPU. It aborts when a user's plugin is created, so
this creator declares the fields named on stdin, records what arrives, and creates nothing.
"""

import json
import sys

import tensorrt_rtx as trt


class Recorder(trt.IPluginCreatorV3One):
    def __init__(self, declared):
        trt.IPluginCreatorV3One.__init__(self)
        self.name, self.plugin_version, self.plugin_namespace = sys.argv[2], "1", ""
        self.field_names = trt.PluginFieldCollection(
            [trt.PluginField(name, b"", trt.PluginFieldType(kind)) for name, kind in declared]
        )

    def create_plugin(self, name, fields, phase):
        print(
            json.dumps(
                [(field.name, int(field.type), field.size, field.data.tobytes().hex()) for field in fields]
            )
        )


if __name__ == "__main__":
    recorder = Recorder(json.load(sys.stdin))
    trt.get_plugin_registry().register_creator(recorder, "")
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network()
    trt.OnnxParser(network, logger).parse_from_file(sys.argv[1])
