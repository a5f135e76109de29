"""How much of a disk snapshots may take."""

import os

_MAX_RESERVE_BYTES = 256 << 20


def available_bytes(folder: str) -> int:
    """Return what one snapshot may add in a folder: half of the free space, after a reserve of up to a tenth."""
    disk = os.statvfs(folder)
    if not disk.f_blocks:  # Some file systems report no size.
        return 1 << 62
    reserve = min(disk.f_blocks * disk.f_frsize // 10, _MAX_RESERVE_BYTES)
    return max(disk.f_bavail * disk.f_frsize - reserve, 0) // 2
