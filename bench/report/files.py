"""Saving a file so that its name holds either what it held before, or all of the new text.

The rules are those of examples/common/draft.h, by which kern-bench saves its results."""

import contextlib
import errno
import os
import secrets
import sys
from pathlib import Path

ACL = "system.posix_acl_access"


def is_standard_output(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(1))
    return False


def is_replaced_whole(path: Path) -> bool:
    """A pipe, a device, or a file that has lost its name is written as it is instead."""
    return not path.exists() or (path.is_file() and path.stat().st_nlink > 0 and not is_standard_output(path))


def check_output(path: Path) -> None:
    """Raises OSError if the file could not be saved, so that a bad path wastes no work. It makes nothing."""
    if path.is_file():
        path.open("a").close()
    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    folder = Path(os.path.realpath(path)).parent
    if is_replaced_whole(path) and not os.access(folder, os.W_OK | os.X_OK):
        raise OSError(f"cannot write {path}: its folder {folder} is missing or read-only")


def copy_permissions(old: Path, draft: int) -> None:
    """If the old group or ACL cannot be kept, the group's bits would let other people in, and are dropped."""
    about = old.stat()
    mode = about.st_mode & 0o707
    with contextlib.suppress(OSError):
        os.removexattr(draft, ACL)  # which the folder may have given it
    with contextlib.suppress(OSError):
        os.fchown(draft, about.st_uid if os.geteuid() == 0 else -1, about.st_gid)
        if has_acl(old):
            os.setxattr(draft, ACL, os.getxattr(old, ACL))
        mode = about.st_mode & 0o777
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.fchmod(draft, mode)


def has_acl(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return ACL in os.listxattr(path)
    return False


def replace(target: Path, contents: bytes) -> None:
    exists = target.exists()
    draft = target.with_name(f".draft-{secrets.token_hex(8)}")
    try:
        with open(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if exists else 0o666), "wb"
        ) as file:
            if exists:
                copy_permissions(target, file.fileno())
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def save_text(path: Path, text: str) -> None:
    """A symbolic link stays, and its target is saved. A replaced file keeps its owner and permissions."""
    check_output(path)
    if is_replaced_whole(path):
        replace(Path(os.path.realpath(path)), text.encode())
    else:
        sys.stdout.flush()
        with open(os.dup(1) if is_standard_output(path) else path, "wb") as file:
            file.write(text.encode())
