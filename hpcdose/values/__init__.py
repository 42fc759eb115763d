"""Floor 1: the values that describe a trial. Each is valid once built."""
