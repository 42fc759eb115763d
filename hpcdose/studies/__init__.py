"""Floor 3: simulated trials, and what can be read from real ones."""
