"""The loops, each written once and compiled around a formula as a function over one block of rows."""
