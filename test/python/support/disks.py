"""Makes this process's writes fail, as they do on a full disk."""

import contextlib
import resource


@contextlib.contextmanager
def full_disk(largest_file):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
