"""`Linear`: ridge regression, with ellipsoids around it."""
