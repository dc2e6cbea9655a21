"""Reading multilingual XML: TMX, and WMT's test sets since 2021. No tree is built, so memory stays constant."""

import logging
import re
from collections.abc import Iterable, Iterator
from xml.parsers import expat

from ndam_lightning.text.formats.labels import Unit
from ndam_lightning.text.formats.plain import MAX_DEPTH, MAX_LINE_BYTES, TextFile
from ndam_lightning.text.formats.segments import ENTITY_ERROR_MESSAGE
from ndam_lightning.text.formats.xml_encoding import transcode_xml

MAX_UNIT_BYTES = 64 << 20
_CODE_TAGS = frozenset({"bpt", "ept", "it", "ph", "ut", "x", "br"})
_STANDALONE_TAGS = frozenset({"ph", "ut", "x"})
# Markers are control characters, which cannot occur in parsed XML.
_BREAK, _PLACEHOLDER = "\x01", "\x02"
_BREAK_TYPES = frozenset({"lb", "pb", "cb", "x-lb", "x-br", "x-tab", "x-nbsp"})
_BREAK_CODE = re.compile(
    r"</?(?:w:)?(?:br|hr|p|div|li|t[dhr]|h[1-6]|tab)\b|\\(?:tab|line|par|cell|[nrt])\b|\\~"
    r"|&(?:nbsp|ensp|emsp|thinsp|#160|#xa0);|\A\s+\Z",
    re.IGNORECASE,
)
_INTRA_WORD_CODE = re.compile(
    r"</?(?:[biu]|em|strong|span|font|cf|su[bp]|wbr)\b[^<>]*>|&(?:shy|zwn?j|#173);|\\-|\xad", re.IGNORECASE
)
_WORD_PREFIX_CHARACTERS = "([{\"'-/\u201c\u201e\u00ab\u2018"
_MARKER_RUN = re.compile(f"[{_BREAK}{_PLACEHOLDER}]+")


def _get_code_marker(tag: str, code_type: str, content: str) -> str:
    """The marker that stands for an inline code until `_resolve_markers`, or "" for character formatting."""
    if tag == "br" or code_type in _BREAK_TYPES or _BREAK_CODE.search(content):
        return _BREAK
    return _PLACEHOLDER if tag in _STANDALONE_TAGS and not _INTRA_WORD_CODE.fullmatch(content.strip()) else ""


def _resolve_markers(text: str) -> str:
    """Replace each run of markers by a space if it is all that separates two words, and otherwise remove it."""
    return _MARKER_RUN.sub(_get_separator, text) if _BREAK in text or _PLACEHOLDER in text else text


def _get_separator(match: re.Match[str]) -> str:
    previous, following = match.string[match.start() - 1 : match.start()], match.string[match.end() : match.end() + 1]
    if not (previous.strip() and following.strip()):
        return ""
    separates_words = following.isalnum() and previous not in _WORD_PREFIX_CHARACTERS
    return " " if _BREAK in match[0] or separates_words else ""


def read_xml_units(file: TextFile, chunks: Iterable[bytes], warns_about_references: bool) -> Iterator[Unit]:
    unit_parser = _UnitParser(file, warns_about_references)
    byte_count = 0
    for chunk in transcode_xml(file, chunks):
        unit_parser.feed(chunk)
        byte_count += len(chunk)
        unit_parser.check_sizes(byte_count)
        yield from unit_parser.units
        unit_parser.units.clear()
    unit_parser.feed(b"")
    yield from unit_parser.units
    if not unit_parser.has_references:
        yield from unit_parser.unreferenced_units
    if unit_parser.excluded_count:
        message = "%s: %d segment(s) in test suites or without a reference are left out, as in sacreBLEU."
        file.log_once(message, unit_parser.excluded_count, level=logging.INFO)


class _UnitParser:
    """Expat reads a DTD or an external entity only through a handler, and none is set."""

    def __init__(self, file: TextFile, warns_about_references: bool) -> None:
        self.units: list[Unit] = []
        self.has_references, self.excluded_count = False, 0
        self.unreferenced_units: list[Unit] = []
        """WMT segments before the first reference. They are read only if the file has no reference at all."""
        self._file, self._warns_about_references = file, warns_about_references
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = parser.specified_attributes = True
        parser.StartElementHandler, parser.EndElementHandler = self._start_root, self._end_element
        parser.EntityDeclHandler = lambda *_: self._raise_error(ENTITY_ERROR_MESSAGE)
        parser.SkippedEntityHandler = lambda name, _: self._raise_error(f"the entity &{name}; is never expanded")
        self._unit_tag, self._version_tags = "tu", {"tuv"}
        self._depth = self._unit_depth = self._segment_depth = self._formatting_depth = 0
        self._unit_line = self._unit_byte = self._segment_line = 0
        self._parts: list[str] = []
        self._code_parts: list[str] = []
        self._code_type, self._is_test_suite = "", False
        # Of the open `tu` or `doc`: each version's tag, attributes and segments, the last as (id, line, text).
        self._versions: list[tuple[str, dict[str, str], list[tuple[str, int, str]]]] = []
        self._in_version, self._segment_id = False, ""

    def feed(self, chunk: bytes) -> None:
        try:
            self._parser.Parse(chunk, not chunk)
        except expat.ExpatError as error:
            problem = expat.ErrorString(error.code) if chunk else "it is empty or cut short"
            raise self._file.create_error(error.lineno, f"bad XML at column {error.offset + 1}: {problem}") from None

    def check_sizes(self, byte_count: int) -> None:
        if self._segment_depth and sum(map(len, self._parts + self._code_parts)) > MAX_LINE_BYTES:
            raise self._file.create_length_error(self._segment_line, "a segment")
        if byte_count - self._parser.CurrentByteIndex > MAX_LINE_BYTES:
            raise self._file.create_length_error(self._parser.CurrentLineNumber, "a tag or comment")
        if self._unit_depth and byte_count - self._unit_byte > MAX_UNIT_BYTES:
            raise self._file.create_error(self._unit_line, f"<{self._unit_tag}> is over {MAX_UNIT_BYTES >> 20} MiB")

    def _raise_error(self, problem: str) -> None:
        raise self._file.create_error(self._parser.CurrentLineNumber, problem)

    def _start_root(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "dataset":
            self._unit_tag, self._version_tags = "doc", {"src", "ref"}
        elif tag != "tmx":
            self._raise_error(f"<{tag[:30]}> starts neither TMX nor a WMT or IWSLT set in UTF-8; export it as TMX")
        self._depth, self._parser.StartElementHandler = 1, self._start_element

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self._raise_error(f"nested more than {MAX_DEPTH} deep")
        if self._segment_depth:
            if tag in _CODE_TAGS and not self._formatting_depth:
                self._formatting_depth, self._parser.CharacterDataHandler = self._depth, self._code_parts.append
                self._code_type = attributes.get("type", "")
        elif tag == "seg":
            if self._in_version:
                self._segment_depth, self._segment_id = self._depth, attributes.get("id", "")
                self._segment_line = self._parser.CurrentLineNumber
                self._parser.CharacterDataHandler = self._parts.append
        elif tag == self._unit_tag:
            if self._unit_depth:
                self._raise_error(f"a <{tag}> inside another")
            self._unit_depth, self._is_test_suite = self._depth, "testsuite" in attributes
            self._unit_line, self._unit_byte = self._parser.CurrentLineNumber, self._parser.CurrentByteIndex
        elif tag in self._version_tags and self._unit_depth:
            self._in_version = True
            self._versions.append((tag, attributes, []))

    def _end_element(self, tag: str) -> None:
        depth = self._depth
        self._depth -= 1
        if depth == self._segment_depth:
            self._segment_depth, self._parser.CharacterDataHandler = 0, None
            text = _resolve_markers("".join(self._parts)).strip()
            if len(text) > MAX_LINE_BYTES:
                raise self._file.create_length_error(self._segment_line, "a segment")
            self._versions[-1][2].append((self._segment_id, self._segment_line, text))
            self._parts.clear()
        elif depth == self._formatting_depth:
            self._formatting_depth, self._parser.CharacterDataHandler = 0, self._parts.append
            self._parts.append(_get_code_marker(tag, self._code_type, "".join(self._code_parts)))
            self._code_parts.clear()
        elif depth == self._unit_depth:
            if tag == "tu":
                self._end_translation_unit()
            else:
                self._end_document()
            self._unit_depth, self._versions = 0, []
        elif tag in self._version_tags and not self._segment_depth:
            self._in_version = False

    def _end_translation_unit(self) -> None:
        texts: dict[str, str] = {}
        for _, attributes, segments in self._versions:
            if len(segments) > 1:
                raise self._file.create_error(segments[1][1], "a second <seg> in one <tuv>")
            texts.setdefault(_get_language(attributes), segments[0][2] if segments else "")
        self.units.append((self._unit_line, texts))

    def _end_document(self) -> None:
        """Pair references with their source by segment id, under their language and under their translator's name.

        As in sacreBLEU, segments are in the order of their ids, and test suites and untranslated segments are left out.
        """
        if self._is_test_suite:
            self.excluded_count += sum(len(segments) for tag, _, segments in self._versions if tag == "src")
            return
        units: dict[str, tuple[int, dict[str, str]]] = {}
        languages, translated_ids = set(), set()
        versions = sorted(self._versions, key=lambda version: (version[0] != "src", version[1].get("translator", "")))
        for tag, attributes, segments in versions:
            language, segment_ids = _get_language(attributes), set()
            if language in languages and self._warns_about_references:
                self._file.log_once("%s has several references in %s; the first is read.", language)
            languages.add(language)
            for segment_id, line, text in segments:
                if segment_id in segment_ids or (tag == "ref" and segment_id not in units):
                    problem = f"segment id {segment_id!r} is repeated, or is not in the document's source"
                    raise self._file.create_error(line, problem)
                segment_ids.add(segment_id)
                texts = units.setdefault(segment_id, (line, {}))[1]
                texts[language] = texts.get(language) or text
                if "translator" in attributes:
                    texts[attributes["translator"]] = text
                if tag == "ref" and text:
                    translated_ids.add(segment_id)
        ordered_ids = sorted(units, key=lambda key: key.zfill(20)) if all(map(str.isdecimal, units)) else list(units)
        self.has_references |= bool(translated_ids)
        if self.has_references:
            self.units += [units[segment_id] for segment_id in ordered_ids if segment_id in translated_ids]
            self.excluded_count += len(units) - len(translated_ids) + len(self.unreferenced_units)
            self.unreferenced_units.clear()
        else:
            self.unreferenced_units += [units[segment_id] for segment_id in ordered_ids]


def _get_language(attributes: dict[str, str]) -> str:
    return attributes.get("xml:lang") or attributes.get("lang", "")
