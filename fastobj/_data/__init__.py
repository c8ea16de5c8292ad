"""The data of one call, as arrays that kernels can read. Nothing here knows a loss."""
