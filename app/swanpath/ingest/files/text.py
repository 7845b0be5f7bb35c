"""Brings a text file to UTF-8.

Bytes that its encoding does not allow are read as NUL, which no row may hold. So they cost only
their own row, and that row is named.
"""

import codecs
import shutil
from pathlib import Path

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.files.unpacking import BLOCK_BYTES, head_of

AS_NUL = "swanpath-nul"
HOLDS_NUL = "it holds a NUL, or bytes that are no text in the file's encoding; set `encoding`"

codecs.register_error(AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    for high_bytes, encoding in ((head[1:16:2], "utf-16-le"), (head[:16:2], "utf-16-be")):
        if high_bytes == bytes(8) and any(head[:16]):
            return encoding
    with file.open("rb") as opened:
        while block := opened.read(BLOCK_BYTES) + opened.readline(limits.LINE_BYTES):
            if not block.isascii():
                # Accents in Windows-1252 form valid UTF-8 only by rare accident.
                text = block.decode(errors="replace")
                damaged = text.count("\ufffd") - block.count("\ufffd".encode())
                valid = len(text) - len(text.encode("ascii", "ignore")) - damaged
                return "windows-1252" if damaged > valid else "utf-8"
    return "utf-8"
