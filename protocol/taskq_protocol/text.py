"""Text files as editors save them."""

import codecs
import io


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, and with any kind of line end.

    Bytes that are not UTF-8 are kept, as they are in file names and arguments.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif 0 in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    errors = "surrogateescape" if encoding == "utf-8-sig" else "strict"
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors).read()
