"""Arithmetic and elementary functions that write LLVM instructions, one lane at a time."""
