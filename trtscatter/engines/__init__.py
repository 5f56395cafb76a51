"""The `build` and `engine` stages: having TensorRT build the fixed model, and comparing the engine."""
