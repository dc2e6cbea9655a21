"""One spelling for words that differ only in how they were typed, and Moses' escapes."""

import re
import unicodedata

from ndam_lightning.text.languages import get_primary_language

_PUNCTUATION = {
    **dict.fromkeys("‘’‚‛`´ʼ", "'"),
    **dict.fromkeys("“”„‟«»", '"'),
    **dict.fromkeys("‐‑‒–—―−", "-"),
}
# Soft hyphens, zero-width spaces, direction marks, byte-order marks and control characters.
_INVISIBLE = [0xAD, 0x61C, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2060, 0x206A), 0xFEFF]
_CONTROL = [*range(0x20), 0x7F]
_PLAIN = str.maketrans(_PUNCTUATION) | dict.fromkeys(_INVISIBLE + _CONTROL)

# Corpora disagree on hamza, madda, tatweel and short vowels, so a model could tell domains apart by those alone.
_ARABIC = (
    str.maketrans("أإآٱئؤى", "اااايوي")
    | dict.fromkeys([0x640, *range(0x64B, 0x660), 0x670])
    | str.maketrans("٠١٢٣٤٥٦٧٨٩،؛؟٪", "0123456789,;?%")
)
_ARABIC_CHARACTER = re.compile("[\u0600-\u06ff]")

_PRESENTATION_FORMS = re.compile("[…Ĳĳſµ\u00a0\u2000-\u200a\u202f\u3000\ufb00-\ufdff\ufe10-\ufefc\uff00-\uffee]+")
_DOTLESS_I_LANGUAGES = frozenset({"tr", "az"})

_ESCAPES = {
    "&": "&amp;",
    "|": "&#124;",
    "<": "&lt;",
    ">": "&gt;",
    "'": "&apos;",
    '"': "&quot;",
    "[": "&#91;",
    "]": "&#93;",
}
_ESCAPE_TABLE = str.maketrans(_ESCAPES)
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}
_ESCAPED = re.compile("|".join(_UNESCAPES))


def normalize_text(text: str, language: str) -> str:
    """NFC, plain quotes and dashes, no invisible characters and, for Arabic, one form of each letter.

    Ligatures and width variants become plain characters. Superscripts, fractions and other compatibility characters
    stay, because NFKC would change their value: `10⁶` is not `106`.
    """
    if text.isascii():
        return text if text.isalnum() else text.translate(_PLAIN)
    text = _PRESENTATION_FORMS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = unicodedata.normalize("NFC", text).translate(_PLAIN)
    return unicodedata.normalize("NFC", unify_arabic(text) if get_primary_language(language) == "ar" else text)


def unify_arabic(text: str) -> str:
    """Give each Arabic letter, digit and punctuation mark one form, and remove the vowel marks."""
    return text.translate(_ARABIC) if not text.isascii() and _ARABIC_CHARACTER.search(text) else text


def lowercase(text: str, language: str) -> str:
    """`str.lower`, with Turkish dotted and dotless i."""
    return (text.replace("I", "ı") if language in _DOTLESS_I_LANGUAGES else text).replace("İ", "i").lower()


def uppercase(text: str, language: str) -> str:
    """`str.upper`, with Turkish dotted and dotless i."""
    return (text.replace("i", "İ") if language in _DOTLESS_I_LANGUAGES else text).upper()


def normalize_nfkc(text: str, language: str) -> str:
    """The normalization of tokenizer version 1, which applies NFKC to every character."""
    if text.isascii() and text.isalnum():
        return text
    # Before, because NFKC would turn ´ into a space and an accent; after, because it makes dashes out of ﹘ and ⁻.
    text = unicodedata.normalize("NFKC", text.translate(_PLAIN)).translate(_PLAIN)
    return unify_arabic(text) if language == "ar" else text


def escape_moses_token(token: str) -> str:
    return token.translate(_ESCAPE_TABLE)


def unescape_moses_token(token: str) -> str:
    return _ESCAPED.sub(lambda match: _UNESCAPES[match[0]], token) if "&" in token else token
