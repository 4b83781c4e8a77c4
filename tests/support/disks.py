"""A disk with no room."""

import errno
import os
from unittest.mock import patch


def full_disk():
    """Within the block, every write that waits for the disk fails."""
    return patch("os.fsync", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
