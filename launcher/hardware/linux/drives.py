"""Which kind of drive holds a path."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from launcher.hardware.linux import sysfs
from launcher.hardware.types import DRIVE_CLASSES, Drive

_BY_FILE_SYSTEM = {
    **dict.fromkeys(
        ("nfs", "nfs4", "cifs", "smb3", "ceph", "fuse.sshfs", "fuse.rclone"), "network"
    ),
    **dict.fromkeys(("9p", "drvfs", "virtiofs", "vboxsf", "fuse.vmhgfs-fuse"), "host-share"),
    **dict.fromkeys(("tmpfs", "ramfs"), "ram"),
}


class _Mount(NamedTuple):
    point: str
    device: str  # major:minor
    file_system: str
    source: str


def _mounts(root: Path) -> list[_Mount]:
    mounts = []
    for line in (sysfs.text(root / "proc/self/mountinfo") or "").splitlines():
        before, _, after = (part.split(" ") for part in line.partition(" - "))
        if len(before) > 4 and len(after) > 1:
            point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), before[4])
            mounts.append(_Mount(point, before[2], after[0], after[1]))
    return mounts


def _nvme_class(disk: Path) -> str:
    # With multipath the disk hangs under a virtual subsystem, which links to its controllers.
    for place in (disk, *(path.resolve() for path in disk.parent.glob("nvme[0-9]*"))):
        if found := sysfs.narrowest_link(place, "max"):
            if found.rate > 10e9:
                return "nvme5"
            return "nvme4" if found.rate > 5e9 else "nvme3"
    return "nvme3"


def _block_class(block: Path) -> str:
    disk = block.resolve()
    if (disk / "partition").exists():
        disk = disk.parent
    if below := list(disk.glob("slaves/*")):  # LVM, LUKS or RAID: the slowest member
        return min(map(_block_class, below), key=lambda kind: DRIVE_CLASSES[kind].rate)
    if disk.name.startswith("nvme"):
        return _nvme_class(disk)
    if disk.name.startswith("mmcblk"):
        return "sd"
    for step in disk.parents:
        if (step / "idVendor").exists():  # a USB SSD often claims to rotate, so that is not asked
            return "usb3" if (sysfs.number(step / "speed") or 0) >= 5000 else "usb2"
    model = sysfs.text(disk / "device/model") or ""
    is_emulated = re.search("Virtual|QEMU|VBOX", model)
    if "virtio" in str(disk) or disk.name.startswith("xvd") or is_emulated:
        return "virtual"
    if disk.name.startswith("loop"):
        return "unknown"
    return {"0": "sata-ssd", "1": "hdd"}.get(sysfs.text(disk / "queue/rotational") or "", "unknown")


def drive_of(path: str, root: Path) -> Drive:
    real = Path(os.path.realpath(path))
    holding = [mount for mount in _mounts(root) if real.is_relative_to(mount.point)]
    if not holding:
        return Drive("/")
    mount = max(reversed(holding), key=lambda found: len(found.point))  # the latest covers others
    if mount.file_system in _BY_FILE_SYSTEM:
        return Drive(mount.point, _BY_FILE_SYSTEM[mount.file_system])
    block = root / "sys/dev/block" / mount.device
    if not block.exists() and mount.source.startswith("/dev/"):  # btrfs has numbers of its own
        block = root / "sys/class/block" / (root / mount.source[1:]).resolve().name
    return Drive(mount.point, _block_class(block) if block.exists() else "unknown")
