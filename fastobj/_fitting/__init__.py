"""What is fitted around the trees: the start value, each round's scales, and the shift."""
