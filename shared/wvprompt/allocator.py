"""Makes glibc keep freed memory, so that the next step can reuse it without page faults."""

import ctypes
import platform

# From glibc's malloc.h. 32 MiB is the most that it allows for M_MMAP_THRESHOLD.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Tune malloc for the whole process, which may then hold up to 512 MiB that it is not using."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 512 * 2**20)


def return_freed_memory() -> None:
    """Give unused memory back to the system. A worker calls this when a job has ended."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
