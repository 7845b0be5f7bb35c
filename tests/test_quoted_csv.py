"""A block of CSV that is parsed at once gives just what it gives line by line."""

import os
import random

import pytest

from swanpath.domain import limits
from swanpath.domain.errors import InvalidInput
from swanpath.ingest.files import delimited

EXAMPLES = 4 * int(os.environ.get("FUZZ_EXAMPLES", 60))
TEXTS = ["a", "b c", "é", "7", "", "", " ", ",", ";", "\t", '"', "\n", "\r\n", "# ", "\xa0", "x^"]
DAMAGE = [b'"', b'" ', b' "', b",", b"\n", b"\r", b"\0", b"\xff", b" ", "\ufeff".encode()]


def read(file, width, separator, pad_rows=False):
    """Returns the rows with their lines, and the rejections."""
    try:
        chunks = list(delimited._chunks(file, 0, 1, ["a"] * width, separator, pad_rows))
    except InvalidInput as refusal:
        return str(refusal)
    rows = [row for chunk in chunks for row in chunk.cells.rows()]
    return rows, [one for chunk in chunks for one in chunk.broken]


def some_file(chance, width, separator):
    def cell():
        text = "".join(chance.choices(TEXTS, k=chance.choice([0, 1, 1, 2, 5])))
        if chance.random() < 0.3 or set(text) & set(f'"\r\n{separator}'):
            return '"' + text.replace('"', '""') + '"'
        return text

    def row():
        return separator.join(cell() for _ in range(width + chance.choice([0] * 20 + [-1, 1])))

    end = chance.choice(["\n", "\r\n"])
    data = (
        end.join(row() for _ in range(chance.randint(1, 6))) + chance.choice([end, ""])
    ).encode()
    for _ in range(chance.choice([0, 0, 1, 2])):
        place = chance.randint(0, len(data))
        data = data[:place] + chance.choice(DAMAGE) + data[place + chance.randint(0, 1) :]
    return data


def test_both_ways_give_the_same_rows_lines_and_rejections(tmp_path, monkeypatch):
    file, at_once, quoted = tmp_path / "file", delimited._rows_at_once, []

    def counted(block, *more):
        cells = at_once(block, *more)
        quoted.append(cells is not None and b'"' in block)
        return cells

    for seed in range(EXAMPLES):
        chance = random.Random(seed)
        asked = (chance.randint(1, 3), chance.choice(",;\t"), chance.random() < 0.2)
        file.write_bytes(data := some_file(chance, *asked[:2]))
        monkeypatch.setattr(delimited, "BLOCK_BYTES", chance.choice([1, 20, 1000, 1000]))
        monkeypatch.setattr(delimited, "_LINES_IN_A_ROW", chance.choice([2, 200, 200]))
        monkeypatch.setattr(limits, "LINE_BYTES", chance.choice([16, 1000, 1000, 1000]))
        monkeypatch.setattr(delimited, "_rows_at_once", counted)
        fast = read(file, *asked)
        monkeypatch.setattr(delimited, "_rows_at_once", lambda *_: None)
        assert fast == read(file, *asked), (seed, data)
    assert sum(quoted) > EXAMPLES / 4


@pytest.mark.parametrize("block_bytes", [1, 1000])
def test_quotes_do_not_make_it_go_line_by_line(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    monkeypatch.delattr(delimited, "_rows")
    (file := tmp_path / "file").write_bytes(b'"1","x, ""y"""\r\n2,"two\nlines"\r\n"3",""')
    assert read(file, 2, ",") == ([("1", 'x, "y"', 2), ("2", "two\nlines", 3), ("3", None, 5)], [])
