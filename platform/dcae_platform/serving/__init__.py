"""Using a trained model: on files, as ONNX, and on the benchmark. None of it needs Ray."""
