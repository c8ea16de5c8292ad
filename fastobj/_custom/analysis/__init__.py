"""What a recorded formula shows of itself: its centre, its units, and what each of its outputs is for."""
