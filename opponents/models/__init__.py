"""Players that are a bare network: an ONNX file or a PyTorch module."""
