"""The expression graph that `custom_loss`, `custom_metric` and `jit` record, and the kernels compile."""
