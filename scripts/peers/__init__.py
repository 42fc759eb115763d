"""The contestants in `compare_peers.py`. Each takes a workload, sets itself up, and returns the job to time."""
