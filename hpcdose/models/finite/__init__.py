"""`Finite`: a known list of candidate functions."""
