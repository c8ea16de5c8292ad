"""One module for each kind of formula. Each has one subclass of `Kind`, from `_model/objective.py`."""
