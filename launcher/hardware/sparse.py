"""Files with holes."""

import errno
import os
import stat
import sys
from pathlib import Path

_FSCTL_SET_SPARSE = 0x900C4


def write_sparse(path: Path, start: bytes, size: int) -> None:
    """Writes `start`, then a hole up to `size`. Fails rather than fill a drive with zeros."""
    with path.open("wb") as stream:
        if sys.platform == "win32":
            import msvcrt
            from ctypes import byref, c_uint32, c_void_p

            from launcher.hardware.windows import api

            handle = c_void_p(msvcrt.get_osfhandle(stream.fileno()))
            arguments = (handle, _FSCTL_SET_SPARSE, None, 0, None, 0, byref(c_uint32()), None)
            if not api.call("kernel32", "DeviceIoControl", *arguments):
                raise OSError(errno.EINVAL, "Its file system has no sparse files")
        stream.write(start)
        if size > len(start):
            stream.seek(size - 1)  # on Windows, truncate() would write the zeros out
            stream.write(b"\0")


def has_holes(path: str) -> bool:
    """Says whether a file is sparse, so that reading it says nothing of its drive. Its count of
    blocks would not tell, because some file systems give none."""
    if sys.platform == "win32":
        return bool(os.stat(path).st_file_attributes & stat.FILE_ATTRIBUTE_SPARSE_FILE)
    with open(path, "rb", buffering=0) as file:
        return file.seek(0, os.SEEK_HOLE) < os.path.getsize(path)
