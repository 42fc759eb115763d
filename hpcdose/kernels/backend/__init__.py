"""Every use of Numba's and LLVM's internals, and nothing else."""
