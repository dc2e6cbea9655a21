"""Marked-up text in one language: WMT's SGML, and IWSLT's XML and `train.tags.*`.

Each sentence has an identifier within its document, so that the alignment of two files can be checked.
"""

import codecs
import html
import re
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from itertools import chain

from ndam_lightning.text.formats.plain import MAX_LINE_BYTES, TextFile
from ndam_lightning.text.formats.side import Record, Side, replace_line_breaks
from ndam_lightning.text.languages import get_primary_language, identify_language, normalize_label

ENTITY_ERROR_MESSAGE = "it declares entities, which are never expanded; remove the declarations and their uses"

_SETS = {"srcset": "srclang", "refset": "trglang", "tstset": "trglang"}
_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)", re.DOTALL)
_METADATA_TAGS = "url|keywords|speaker|talkid|title|description|reviewer|translator|date|doc"
_METADATA = re.compile(rf"<(?:{_METADATA_TAGS})[\s>/]|.*</(?:{_METADATA_TAGS})>$", re.IGNORECASE)
_TALK = re.compile(r"<talkid>\s*(\w+)", re.IGNORECASE)
_TRANSCRIPT = re.compile(r"</?transcript>")


def read_talk_records(file: TextFile) -> Iterator[Record]:
    """Yield the lines of `train.tags.*` that are not metadata."""
    talk, sentence_count = "the file", 0
    for number, line in enumerate(file, 1):
        text = line.strip()
        if "<" in text:
            if match := _TALK.match(text):
                talk, sentence_count = f"talk {match[1]}", 0
            text = _TRANSCRIPT.sub("", text).strip()
            if not text or _METADATA.match(text):
                continue
        sentence_count += 1
        yield number, f"sentence {sentence_count} of {talk}", [replace_line_breaks(_unescape_xml(text))]


def read_segment_records(file: TextFile, chunks: Iterable[bytes], side: Side) -> Iterator[Record]:
    """The `<seg>` elements. Real files have bare `&` and `<`, unquoted attributes and open tags, so this is not XML."""
    parser = _SegmentParser(file, side)
    decoder = codecs.getincrementaldecoder("utf-8-sig")()
    line_count = 0
    # HTMLParser defers parsing while a segment is open, so only `close` guarantees that it has seen all input.
    for chunk in chain(chunks, [b""]):
        try:
            parser.feed(decoder.decode(chunk, not chunk))
            if not chunk:
                parser.close()
        except UnicodeDecodeError as error:
            raise file.create_decoding_error(line_count, error) from None
        except AssertionError as error:
            raise file.create_error(parser.getpos()[0], f"bad markup ({error})") from None
        line_count += chunk.count(b"\n")
        if len(parser.rawdata) + len(parser.text or "") > MAX_LINE_BYTES:
            raise file.create_length_error(parser.getpos()[0], "a segment or tag")
        yield from parser.records
        parser.records.clear()
    if parser.text is not None or parser.open_set:
        open_tag = parser.open_set if parser.text is None else "seg"
        raise file.create_error(line_count + 1, f"cut short: a <{open_tag}> is not closed")
    if not parser.has_segments:
        raise file.create_error(1, f"it has no <seg> of {side.column}" if side.column else "it has no <seg>")


def _unescape_xml(text: str) -> str:
    """XML's own five escapes and character numbers. Any other `&name;` stays as it is."""
    return _ESCAPE.sub(lambda escape: html.unescape(escape[0]), text) if "&" in text else text


class _SegmentParser(HTMLParser):
    # Everything before `</seg>` is text.
    CDATA_CONTENT_ELEMENTS = ("seg",)  # type: ignore[misc]

    def __init__(self, file: TextFile, side: Side) -> None:
        super().__init__()
        self._file, self._side = file, side
        self.records: list[Record] = []
        self.text: str | None = None
        self.open_set = self._set_tag = self._reference = self._document = self._identifier = ""
        self.has_segments = False
        self._versions: dict[str, str] = {}
        self._is_selected = not side.column
        self._line = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: (value or "").strip() for name, value in attrs}
        if tag == "seg":
            self.text, self._line = "", self.getpos()[0]
            self._identifier = f"segment {attributes.get('id') or '?'} of {self._document or 'the file'}"
        elif tag == "doc":
            self._document = attributes.get("docid", "")
            self._select_version(f"{self._reference} {attributes.get('sysid', '')}")
        elif tag in _SETS:
            if self._set_tag not in ("", tag):
                problem = f"<{tag}> after <{self._set_tag}>; put each in a separate file"
                raise self._file.create_error(self.getpos()[0], problem)
            self._set_tag, self.open_set, self._reference = tag, tag, attributes.get("refid", "")
            stated, expected = identify_language(attributes.get(_SETS[tag], "")), self._side.language
            if stated and expected and stated != get_primary_language(expected):
                self._file.log_once("%s says that it is in %s, but it is read as %s.", stated, expected)

    def handle_data(self, data: str) -> None:
        if self.text is not None:
            self.text += data

    def handle_endtag(self, tag: str) -> None:
        if tag == self.open_set:
            self.open_set = ""
        if tag != "seg":
            return
        if self.text is None or re.search(r"<seg[\s>]", self.text, re.IGNORECASE):
            line_number = self.getpos()[0] if self.text is None else self._line
            raise self._file.create_error(line_number, "<seg> and </seg> do not pair")
        if len(self.text) > MAX_LINE_BYTES:
            raise self._file.create_length_error(self._line, "a segment")
        # Every second part is what a CDATA section holds, or None for a comment.
        parts = _CDATA.split(self.text)
        parts[::2] = map(_unescape_xml, parts[::2])
        if self._is_selected:
            text = replace_line_breaks("".join(filter(None, parts))).strip()
            self.records.append((self._line, self._identifier, [text]))
            self.has_segments = True
        self.text = None

    def handle_decl(self, decl: str) -> None:
        if "<!ENTITY" in decl:
            raise self._file.create_error(self.getpos()[0], ENTITY_ERROR_MESSAGE)

    def _select_version(self, version: str) -> None:
        """Decide whether to read the open document. A file with several references repeats each document."""
        if self._side.column:
            self._is_selected = normalize_label(self._side.column) in normalize_label(version).split()
            return
        self._is_selected = self._versions.setdefault(self._document, version) == version
        if not self._is_selected:
            self._file.log_once("%s has several translations of its documents; the first is read.")
