"""The values that a design is made of, their checks, and their plain-data form."""
