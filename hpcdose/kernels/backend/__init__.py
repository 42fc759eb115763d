"""Every use of Numba's and LLVM's internals, and nothing else."""

from .compile import BUILD, allocating, borrowing, cached, called, digest, exactly, if_present, inline, kernel, method
from .records import absent, dtype_of, laid_out, leaves, part, record
