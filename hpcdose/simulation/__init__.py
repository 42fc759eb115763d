"""Simulated trials and design studies.

A `Plan` holds all that settles a result, and is cut into tasks of whole trials. A task draws its patients in blocks.
Each design's doser doses a block, and a `Tally` sums what came of it. Workers run the tasks, and the tallies, added
in order, become a `Result`.
"""
