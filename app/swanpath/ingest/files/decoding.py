"""Undoes gzip within limits, and brings text to UTF-8.

Bytes that its encoding does not allow are read as NUL, which no row may hold. So they cost only
their own row, and that row is named.
"""

import codecs
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import chardet

# Three times as quick as the standard library.
from isal import igzip, isal_zlib

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput

BLOCK_BYTES = 16 * 2**20

_DAMAGE: tuple[Any, ...] = (igzip.BadGzipFile, EOFError, isal_zlib.error)

AS_NUL = "swanpath-nul"
HOLDS_NUL = "it holds a NUL, or bytes that are no text in the file's encoding; set `encoding`"
NOT_TEXT = (
    "The file is not text, or not in an encoding that could be told. Send CSV, TSV, JSON, "
    "JSON Lines, Parquet or xlsx; or set `encoding`."
)

# What chardet may choose, and the name that each is given. These are Unicode and the code pages
# in which Excel saves. Each further candidate makes it misread more files that have few accents.
_ENCODINGS = {
    **dict.fromkeys(["ascii", "utf-8", "utf-8-sig"], "utf-8"),
    **{f"utf-{n}{order}": f"utf-{n}{order}" for n in (16, 32) for order in ("", "-le", "-be")},
    **{f"cp{page}": f"windows-{page}" for page in range(1250, 1257)},
    **{name: name for name in ("cp874", "cp932", "cp949", "gb18030")},
}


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
    """Returns the file as UTF-8 with lines that end in LF or CRLF, and the encoding it had."""
    head = head_of(file, 2**16)
    encoding = encoding or _encoding_of(file)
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


def _encoding_of(file: Path) -> str:
    found = chardet.detect(_sample(file), include_encodings=_ENCODINGS, compat_names=False)
    if found["encoding"] is None:
        raise InvalidInput(NOT_TEXT)
    return _ENCODINGS[found["encoding"]]


def _sample(file: Path) -> bytes:
    """Returns the commonest of the first words that are not ASCII, wherever in the file they begin.

    chardet is made for prose. Given whole rows, it goes by their ids and times.
    """
    if b"\0" in head_of(file, 64):
        # Characters of several bytes each cannot be split into words as bytes.
        return head_of(file, 4096)
    with file.open("rb") as opened:
        while (text := opened.read(2**19)) and text.isascii():
            pass
        text += opened.read(2**19)
    counts = Counter(word for word in re.split(rb"[\0-?]+", text) if not word.isascii())
    # The rarest twentieth is left out, so that a damaged word does not speak for the file.
    words, left = [], 0.95 * counts.total()
    for word, count in counts.most_common():
        words += [word] * (left > 0)
        left -= count
    # A sign that stands alone, such as £, is in no language.
    return b"\n".join([word for word in words if len(word) > 1][:500] or words)
