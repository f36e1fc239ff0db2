"""From a file's bytes to its text: UTF-8, UTF-16 with a byte-order mark, or Windows-1252."""

import io
import math
from typing import IO

import charset_normalizer


def decode(content: bytes) -> str:
    """The text, without a byte-order mark and with ``"\\n"`` for every kind of line end.

    Raises a ``ValueError`` if the bytes are in none of the three encodings.
    """
    return open_text(io.BytesIO(content)).read()


def open_text(stream: IO[bytes]) -> io.TextIOWrapper:
    """The same for a stream that can seek, which may be larger than memory."""
    blocks = iter(lambda: stream.read(2**20) + stream.readline(), b"")
    sample = next((block for block in blocks if not block.isascii()), b"")
    sample += b" " * (len(sample) % 2)  # UTF-16 has two bytes for the end of a line
    # No threshold, since data looks like noise to a library that is tuned on prose.
    matches = charset_normalizer.from_bytes(
        sample, threshold=math.inf, cp_isolation=["utf_8", "utf_16", "cp1252"]
    )
    valid = {name for match in matches for name in match.could_be_from_charset}
    if not valid:
        raise ValueError("It is not text in UTF-8, UTF-16 or Windows-1252")
    stream.seek(0)
    # Windows-1252 takes almost any bytes, so it comes last.
    encoding = "utf-8-sig" if "utf_8" in valid else "utf-16" if "utf_16" in valid else "cp1252"
    return io.TextIOWrapper(stream, encoding)
