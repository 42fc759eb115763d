"""A trial's record, with one row for each dose given: who had it, in what order, and with what result."""
