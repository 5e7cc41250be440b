"""The networks of the built-in algorithms.

`config`, `array_ops`, `forward` and `policies` define every forward pass and do not import PyTorch. The other modules
bind those definitions to PyTorch for training; `arena.agents.inference` binds them to ONNX Runtime for play.
"""
