"""How a booster gets what a training has for it: its constants, its length and its notes."""
