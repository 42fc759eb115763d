"""Runs a plan: its tasks, each design's doser, and the loop that plays a round."""
