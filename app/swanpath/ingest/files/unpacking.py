"""Undoes gzip, within limits."""

from pathlib import Path
from typing import Any

# Three times as quick as the standard library.
from isal import igzip, isal_zlib

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput

BLOCK_BYTES = 16 * 2**20

_DAMAGE: tuple[Any, ...] = (igzip.BadGzipFile, EOFError, isal_zlib.error)


def head_of(file: Path, size: int) -> bytes:
    with file.open("rb") as opened:
        return opened.read(size)


def unpacked(file: Path, scratch: Path) -> Path:
    if head_of(file, 2) != b"\x1f\x8b":
        return file
    plain, packed_size = scratch / "unpacked", file.stat().st_size
    try:
        with igzip.open(file) as source, plain.open("wb") as target:  # type: ignore[no-untyped-call]
            while block := source.read(2**20):
                require_modest(target.tell() + len(block), packed_size)
                target.write(block)
    except _DAMAGE as error:
        raise InvalidInput(
            f"The gzip file is damaged or cut short ({error}). Export or copy it again."
        ) from None
    return plain


def require_modest(size: int, packed_size: int, most: int = limits.UNPACKED_BYTES) -> None:
    if size > most:
        raise InvalidInput(
            f"Unpacked, the file is larger than the limit of {most // 2**20:,} MiB. Split it."
        )
    if size > max(limits.ALWAYS_UNPACKED_BYTES, limits.UNPACK_RATIO * packed_size):
        raise InvalidInput(
            f"Unpacked, the file is more than {limits.UNPACK_RATIO} times as large, which is past "
            "the limit. If its rows are real, send it as plain CSV."
        )
