"""Where simulated patients come from."""
