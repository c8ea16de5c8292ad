"""Losses and metrics whose rows depend on each other: their graphs, their passes, and their Hessian."""
