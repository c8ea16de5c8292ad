"""Kernels that sort, pair or group rows."""
