"""What the benchmarks time beside fastobj."""
