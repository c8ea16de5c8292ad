"""How good the models are, on real tables and held-out rows."""
