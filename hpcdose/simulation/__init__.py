"""Simulated trials and design studies.

A `Plan` holds all that settles a result, and is cut into tasks of whole trials. A task draws its patients in blocks.
Each design's `Doser` treats a block, and a `Tally` sums what came of it. Added in order, the tallies give a `Result`.
"""
