"""`custom_loss` and `custom_metric`: the tracer that simplifies, and runs once."""
