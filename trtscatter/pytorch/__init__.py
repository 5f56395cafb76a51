"""From a PyTorch module to ONNX. Nothing else imports torch."""
