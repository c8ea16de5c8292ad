"""One scalar function per loss and metric, `(score, y, *parameters)`, for the loops to inline."""
