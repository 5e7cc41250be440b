"""ONNX Runtime sessions that run on the calling thread and send no telemetry."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Official builds upload usage data unless this is set before the import.

import onnxruntime

_FATAL_SEVERITY = 4


def create_session(model: bytes | str) -> onnxruntime.InferenceSession:
    """Return a CPU session of a serialized model, or of the path of one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It caches a plan for each batch size.
    options.enable_cpu_mem_arena = False  # Each session would keep its own peak.
    options.log_severity_level = _FATAL_SEVERITY  # Every error is also raised.
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
