"""`Calibrated`: a learnt quantile, under a bound on the count of overdoses."""
