"""Undoes gzip, within limits."""

import gzip
import zlib
from pathlib import Path

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput

BLOCK_BYTES = 16 * 2**20


def head_of(file: Path, size: int) -> bytes:
    with file.open("rb") as opened:
        return opened.read(size)


def unpacked(file: Path, scratch: Path) -> Path:
    if head_of(file, 2) != b"\x1f\x8b":
        return file
    plain, packed_size = scratch / "unpacked", file.stat().st_size
    try:
        with gzip.open(file) as source, plain.open("wb") as target:
            while block := source.read(BLOCK_BYTES):
                require_modest(target.tell() + len(block), packed_size)
                target.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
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
