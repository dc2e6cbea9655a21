"""The same sentence pairs in every format, written by the standard library's own writers where it has one."""

import csv
import io
import json
from xml.sax.saxutils import escape

from ndam_lightning.text.inputs import resolve_listed_sides
from ndam_lightning.text.lines import read_blocks


def format_csv(pairs, header=("de", "en"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows([*([header] if header else []), *pairs])
    return out.getvalue()


def format_tsv(pairs):
    return "".join("\t".join(pair) + "\n" for pair in pairs)


def format_jsonl(pairs, keys=("de", "en"), nested=False):
    objects = (dict(zip(keys, pair, strict=True)) for pair in pairs)
    return "".join(
        json.dumps({"id": 1, "translation": one} if nested else one, ensure_ascii=nested) + "\n" for one in objects
    )


def format_tmx(pairs, tags=("de", "en")):
    """An empty side has no `tuv`, and every second unit has its languages the other way round."""
    units = []
    for number, pair in enumerate(pairs):
        sides = [(tag, text) for tag, text in zip(tags, pair, strict=True) if text or not number]
        versions = [f'<tuv xml:lang="{tag}"><seg>{escape(text)}</seg></tuv>' for tag, text in sides]
        units.append(f"<tu><note>no</note>{''.join(versions[:: -1 if number % 2 else 1])}</tu>\n")
    return f'<?xml version="1.0"?>\n<tmx version="1.4"><header/><body>\n{"".join(units)}</body></tmx>\n'


def format_segments(lines):
    return [f'<seg id="{number}">{escape(line)}</seg>\n' for number, line in enumerate(lines, 1)]


def format_sgml(lines, kind="srcset"):
    return f'<{kind} setid="s">\n<doc docid="d">\n<p>\n{"".join(format_segments(lines))}</p>\n</doc>\n</{kind}>\n'


def format_iwslt(lines, kind="srcset"):
    text = format_sgml(lines, kind).replace("<p>", "<title>Not text</title>", 1).replace("</p>\n</doc>", "</doc>")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<mteval>\n{text}</mteval>\n'


def format_wmt(pairs):
    """The reference is in reverse order, so only the ids can pair it."""
    source, target = (format_segments(side) for side in zip(*pairs, strict=True))
    return (
        f'<dataset id="t"><doc id="d"><src lang="de"><p>{"".join(source)}</p></src>\n'
        f'<hyp lang="en" system="x"><p><seg id="1">not this</seg></p></hyp>\n'
        f'<ref lang="en" translator="A"><p>{"".join(target[::-1])}</p></ref></doc></dataset>\n'
    )


def format_talks(lines, lines_per_talk=2):
    about = "<url>http://example.org</url>\n<talkid>{}</talkid>\n<title>Not text</title>\n"
    return "".join(
        about.format(row) * (row % lines_per_talk == 0) + f"{escape(line)}\n" for row, line in enumerate(lines)
    )


def _two(write, names):
    return lambda pairs: {name: write(side) for name, side in zip(names, zip(*pairs, strict=True), strict=True)}


WRITERS = {
    "tags": _two(format_talks, ["train.tags.de-en.de", "train.tags.de-en.en"]),
    "iwslt": _two(format_iwslt, ["IWSLT16.TED.train.de-en.de.xml", "IWSLT16.TED.train.de-en.en.xml"]),
    "sgml": _two(format_sgml, ["train-src.de.sgm", "train-ref.en.sgm"]),
    "wmt": lambda pairs: {"train.xml": format_wmt(pairs)},
    "tmx": lambda pairs: {"train.tmx": format_tmx(pairs, ("DE-de", "en_US"))},
    "tsv": lambda pairs: {"train.de-en.tsv": format_tsv(pairs)},
    "csv": lambda pairs: {"train.csv": format_csv(pairs)},
    "jsonl": lambda pairs: {"train.jsonl": format_jsonl(pairs, ("src", "tgt"))},
    "huggingface": lambda pairs: {"train.json": format_jsonl(pairs, nested=True)},
}


def save_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [directory / name for name in files]


def read_pairs(paths, languages=("de", "en"), block_size=50):
    blocks = read_blocks(*resolve_listed_sides(paths, languages), block_size=block_size)
    return [pair for source, target in blocks for pair in zip(source.text, target.text, strict=True)]
