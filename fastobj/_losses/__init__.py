"""The catalogue, by family. Each class is exported by `fastobj`."""
