"""What runs a model: onnxruntime, TensorRT and the plugin library."""
