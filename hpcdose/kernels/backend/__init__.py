"""Every use of Numba's and LLVM's internals, and nothing else."""

from .compile import BUILD, borrowing, cached, digest, exactly, kernel
from .inlining import allocating, called, if_present, inline, method
from .records import absent, dtype_of, laid_out, leaves, part, record
