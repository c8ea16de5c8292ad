"""How much of the attainable gain a formula reaches with no options. `python -m benches.trial` prints the table."""
