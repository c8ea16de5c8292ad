"""Records the NumPy code that users write as one expression graph, for the kernels to compile."""
