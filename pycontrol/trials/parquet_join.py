"""Joins Parquet files of one schema by copying their bytes.

Arrow would decode and encode every value again, on one core, which takes as long as the whole
trial on two. Only the footers need a change: their offsets move. A footer is a `FileMetaData` of
parquet.thrift, in Thrift's compact protocol.
"""

import io
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_MAGIC = b"PAR1"
_COPY_BYTES = 2**17  # Few enough to stay in the processor's cache.
_BYTE, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 7, 8, 9, 12
_INTEGERS = (4, 5, 6)
# By field numbers: of a row group, of its columns, and of their data and dictionary pages.
_OFFSETS = {(4, 5), (4, 1, 2), (4, 1, 3, 9), (4, 1, 3, 11)}


def join_parquet(parts: Iterable[Path], path: Path) -> None:
    """`parts` have no page index and no Bloom filter."""
    joined = None
    with path.open("wb") as out:
        out.write(_MAGIC)
        for part in parts:
            shift = out.tell() - len(_MAGIC)
            with part.open("rb") as file:
                end = file.seek(-8, io.SEEK_END)
                end -= int.from_bytes(file.read(4), "little")
                file.seek(len(_MAGIC))
                while block := file.read(min(_COPY_BYTES, end - file.tell())):
                    out.write(block)
                footer = bytearray()
                _copy(_STRUCT, (), io.BytesIO(file.read()), footer, shift)
            alone = _MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC
            metadata = pq.read_metadata(pa.BufferReader(alone))
            if joined is None:
                joined = metadata
            else:
                joined.append_row_groups(metadata)
        assert joined is not None
        ending = pa.BufferOutputStream()
        joined.write_metadata_file(ending)
        out.write(ending.getvalue()[len(_MAGIC) :])


def _copy(
    kind: int, place: tuple[int, ...], source: io.BytesIO, out: bytearray, shift: int
) -> None:
    """Copy one value. A boolean field has none beyond its header."""
    if kind in _INTEGERS:
        zigzag = _read_varint(source)  # Twice the value, unless that is negative.
        _write_varint(out, zigzag + 2 * shift if zigzag and place in _OFFSETS else zigzag)
    elif kind in (_BYTE, _DOUBLE):
        out += source.read(1 if kind == _BYTE else 8)
    elif kind == _BINARY:
        out += source.read(_write_varint(out, _read_varint(source)))
    elif kind == _LIST:
        out += source.read(1)
        size, item_kind = divmod(out[-1], 16)
        for _ in range(size if size < 15 else _write_varint(out, _read_varint(source))):
            _copy(max(item_kind, _BYTE), place, source, out, shift)
    elif kind == _STRUCT:
        field = 0
        while header := source.read(1)[0]:
            out.append(header)
            step, field_kind = divmod(header, 16)
            field = field + step if step else _write_varint(out, _read_varint(source)) // 2
            _copy(field_kind, (*place, field), source, out, shift)
        out.append(0)


def _read_varint(source: io.BytesIO) -> int:
    byte = source.read(1)[0]
    return byte if byte < 128 else byte - 128 + (_read_varint(source) << 7)


def _write_varint(out: bytearray, value: int) -> int:
    rest = value
    while rest >= 128:
        out.append(rest & 127 | 128)
        rest >>= 7
    out.append(rest)
    return value
