"""Kernels for traced formulas whose rows depend on each other. They take a tile of rows through a script of steps."""
