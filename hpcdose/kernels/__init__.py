"""Floor 0: arithmetic on arrays and scalars. Kernels return a status; the floors above raise."""
