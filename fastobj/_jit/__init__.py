"""`jit`: the tracer that must equal NumPy, and runs on every call."""
