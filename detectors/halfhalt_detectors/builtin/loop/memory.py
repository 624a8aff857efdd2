"""What one execution has seen, packed so that thousands of executions fit in a processor."""

import struct
from typing import NamedTuple

from msgspec import Struct, field

from halfhalt_protocol.content.sketch import unpack_sketch

MAX_TIMES = 255
_CAPACITY = 700
_KEY_BYTES = 5
_KEY_RANGE = 1 << 8 * _KEY_BYTES
_RECORD = struct.Struct("<BIf")
_LINE_BYTES = 4096
_LAST_BYTE = _LINE_BYTES - 1
_SURELY_KEPT = 14
_MAX_LINES = 3000  # beyond this, too many new lines would pass for known ones


class Sighting(NamedTuple):
    """The last time that something was seen."""

    times: int
    turn: int
    waited: float


class Memory(Struct, omit_defaults=True, gc=False):
    """Forgets what was seen longest ago. Forgetting can hide a loop, and never makes one up."""

    keys: bytearray = field(default_factory=bytearray)
    records: bytearray = field(default_factory=bytearray)
    lines: bytearray = field(default_factory=bytearray)
    """A bit for each line hash."""
    line_count: int = 0

    def see(self, key: int, turn: int, waited: float) -> Sighting | None:
        """Note a sighting, and return the one before."""
        keys, records = self.keys, self.records
        packed = (key % _KEY_RANGE).to_bytes(_KEY_BYTES, "little")
        last, times = None, 1
        if (place := keys.find(packed)) % _KEY_BYTES == 0:  # neither absent, nor made of the halves of two keys
            start = place // _KEY_BYTES * _RECORD.size
            last = Sighting._make(_RECORD.unpack_from(records, start))
            times = min(last.times + 1, MAX_TIMES)
            del keys[place : place + _KEY_BYTES], records[start : start + _RECORD.size]
        elif len(keys) >= _CAPACITY * _KEY_BYTES:
            del keys[-_KEY_BYTES:], records[-_RECORD.size :]
        keys[:0] = packed
        records[:0] = _RECORD.pack(times, turn, waited)
        return last

    def peek(self, key: int) -> bool:
        return self.keys.find((key % _KEY_RANGE).to_bytes(_KEY_BYTES, "little")) % _KEY_BYTES == 0

    def count_new(self, sketch: bytes) -> int:
        """Note a sketch's lines, and return how many of them were new."""
        if not self.lines or self.line_count > _MAX_LINES:
            self.lines, self.line_count = bytearray(_LINE_BYTES), 0
        bits, lines = self.lines, unpack_sketch(sketch)
        new = []
        for line in lines:
            index, bit = line >> 3 & _LAST_BYTE, 1 << (line & 7)
            if not (byte := bits[index]) & bit:
                bits[index] = byte | bit
                new.append(line)
        self.line_count += len(new)
        # A long result is sampled, and a longer one that had the same lines may have kept only the lowest of them.
        return 0 if new and len(lines) > 2 * _SURELY_KEPT and lines.index(new[0]) >= _SURELY_KEPT else len(new)
