"""Exports for other runtimes: ONNX for onnxruntime and sherpa-onnx, and transformers' format."""
