"""Thin layers over the libraries that people train with."""
