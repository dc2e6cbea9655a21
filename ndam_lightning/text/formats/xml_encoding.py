"""Transcoding an XML file to the UTF-8 that Expat accepts.

Expat decodes no multi-byte encoding but UTF-8 and UTF-16. It also rejects control characters and surrogate references,
which translation tools copy from word processors into TMX files.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from ndam_lightning.text.formats.plain import TextFile

_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.:-]+)""")
_UTF16_PREFIXES = {b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16", b"<\0": "utf-16-le", b"\0<": "utf-16-be"}
_REFERENCES = re.compile(rb"&#(?:x[0-9a-fA-F]{1,6}|\d{1,7});(?:&#(?:x[0-9a-fA-F]{1,6}|\d{1,7});)*")
"""A run of character references. With a literal prefix, `re` scans far faster than with one repeated group."""
_REFERENCE_NUMBER = re.compile(rb"(x?)(\w+);")
_HIGH_SURROGATE_NUMBER = rb"x0*[dD][89abAB]\w\w|55\d{3}|56[0-2]\d\d|563[01]\d"
_TRAILING_REFERENCES = re.compile(rb"(?:&#(?:%b);)?(?:&#?\w{0,8})?\Z" % _HIGH_SURROGATE_NUMBER)
_MAX_TRAILING_BYTES = 24
_CONTROL_CODES = bytes(code for code in range(1, 32) if code not in b"\t\n\r")
_OPTIONAL_HYPHEN = b"\x1f"
"""As Microsoft Word encodes it. Its non-breaking hyphen is 0x1E."""
_CONTROL_TABLE = bytes.maketrans(_CONTROL_CODES, re.sub(rb"[^\x1e]", b" ", _CONTROL_CODES).replace(b"\x1e", b"-"))


def transcode_xml(file: TextFile, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield non-empty UTF-8 chunks in which control characters are replaced by a space, a hyphen or nothing.

    Raises:
        InputError: The declared encoding is unknown, or the file is not in that encoding.
    """
    remainder = b""
    for chunk in _convert_to_utf8(file, iter(chunks)):
        data = remainder + chunk
        # A character reference, or a surrogate pair of them, may continue in the next chunk.
        trailing = _TRAILING_REFERENCES.search(data, max(len(data) - _MAX_TRAILING_BYTES, 0))
        end = trailing.start() if trailing else len(data)
        data, remainder = data[:end], data[end:]
        if data := _REFERENCES.sub(_repair_references, data).translate(_CONTROL_TABLE, _OPTIONAL_HYPHEN):
            yield data
    if remainder:
        yield remainder


def _convert_to_utf8(file: TextFile, chunks: Iterator[bytes]) -> Iterator[bytes]:
    first_chunk = next(chunks, b"")
    declaration = _DECLARATION.match(first_chunk)
    encoding = declaration[1].decode() if declaration else "utf-8"
    try:
        # A declaration that is legible as ASCII is not in UTF-16, whatever it states: an editor has saved it as UTF-8.
        encoding = _UTF16_PREFIXES.get(first_chunk[:2]) or (encoding if "<".encode(encoding) == b"<" else "utf-8")
    except LookupError, UnicodeError:
        raise file.create_error(1, f"unknown encoding {encoding!r}; save the file as UTF-8") from None
    decoder, line_number = codecs.getincrementaldecoder(encoding)(), 1
    for chunk in chain([first_chunk], chunks):
        try:
            data = decoder.decode(chunk).encode()
        except UnicodeError as error:
            line_number += chunk.count(b"\n", 0, getattr(error, "start", 0))
            problem = f"not valid {encoding.upper()}; correct the encoding in the XML declaration, or save as UTF-8"
            raise file.create_error(line_number, problem) from None
        line_number += data.count(b"\n")
        yield data


def _repair_references(match: re.Match[bytes]) -> bytes:
    """Rewrite a run of character references with only the code points that XML 1.0 allows."""
    codes = [int(digits, 16 if prefix else 10) for prefix, digits in _REFERENCE_NUMBER.findall(match[0])]
    if all(32 <= code < 0xD800 for code in codes) or max(codes) > 0x10FFFF:
        return match[0]
    text = "".join(map(chr, codes)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = re.sub("[\0\ufffe\uffff]", " ", text).encode().translate(_CONTROL_TABLE, _OPTIONAL_HYPHEN).decode()
    return b"".join(b"&#%d;" % ord(character) for character in text)
