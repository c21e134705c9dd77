"""Makes the home, and the locks and secrets in it."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def make_folder(folder: Path) -> Path:
    """Make a private folder, with its parents. Those that exist are left as they are."""
    absent = [path for path in (folder, *folder.parents) if not path.exists()]
    for missing in reversed(absent):
        with suppress(FileExistsError):
            missing.mkdir(0o700)
            if os.geteuid() == 0:  # PostgreSQL's user must pass through, and need not look
                missing.chmod(0o711)
    return folder


def open_private(file: Path) -> int:
    """Open a file for appending. If it is new, only its owner can read it."""
    make_folder(file.parent)
    return os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)


@contextmanager
def locked(file: Path, how: int = fcntl.LOCK_EX) -> Iterator[int]:
    """Lock a file. The system frees the lock when its process ends, however it ends."""
    descriptor = open_private(file)
    try:
        fcntl.flock(descriptor, how)
        yield descriptor
    finally:
        os.close(descriptor)


def secret(file: Path, size: int) -> str:
    """The secret kept in a file, made of `size` random bytes on first use."""
    with locked(file) as descriptor:
        if not file.read_text().strip():
            os.write(descriptor, f"{secrets.token_urlsafe(size)}\n".encode())
        return file.read_text().strip()
