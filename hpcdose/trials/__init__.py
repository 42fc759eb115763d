"""Real trials: running one, its record, and its audit."""
