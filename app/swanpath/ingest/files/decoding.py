"""Undoes gzip within limits, and brings text to UTF-8.

Bytes that its encoding does not allow are read as NUL, which no row may hold. So they cost only
their own row, and that row is named.
"""

import codecs
import json
import shutil
from pathlib import Path
from typing import Any

# Three times as quick as the standard library.
from isal import igzip, isal_zlib

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput

BLOCK_BYTES = 16 * 2**20

_DAMAGE: tuple[Any, ...] = (igzip.BadGzipFile, EOFError, isal_zlib.error)

AS_NUL = "swanpath-nul"
HOLDS_NUL = "it holds a NUL, or bytes that are no text in the file's encoding; set `encoding`"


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


codecs.register_error(AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


def as_utf_8(file: Path, scratch: Path, encoding: str | None) -> tuple[Path, str]:
    """Also gives the encoding that the file had. Its lines will end in LF or CRLF."""
    head = head_of(file, 2**16)
    encoding = encoding or _encoding_of(file, head)
    if encoding == "utf-8" and (b"\n" in head or b"\r" not in head):
        return file, encoding
    recoded = scratch / "recoded"
    try:
        with (
            file.open(encoding=encoding, errors=AS_NUL) as source,
            recoded.open("w", encoding="utf-8", errors=AS_NUL, newline="") as target,
        ):
            shutil.copyfileobj(source, target)
    except UnicodeError as error:
        raise InvalidInput(f"The file is not {encoding}: {error}") from None
    return recoded, encoding


def too_long(line: int) -> InvalidInput:
    return InvalidInput(
        f"it is longer than the limit of {limits.LINE_BYTES // 2**20} MiB; "
        "check that the file has one row a line",
        field=f"line {line}",
    )


def _encoding_of(file: Path, head: bytes) -> str:
    # It tells the forms of Unicode apart, by their marks or their zero bytes.
    if (form := json.detect_encoding(head)) != "utf-8":
        return form.removesuffix("-sig")
    with file.open("rb") as opened:
        while block := opened.read(BLOCK_BYTES) + opened.readline(limits.LINE_BYTES):
            if not block.isascii():
                # Accents in Windows-1252 form valid UTF-8 only by rare accident.
                text = block.decode(errors="replace")
                damaged = text.count("\ufffd") - block.count("\ufffd".encode())
                valid = len(text) - len(text.encode("ascii", "ignore")) - damaged
                return "windows-1252" if damaged > valid else "utf-8"
    return "utf-8"
