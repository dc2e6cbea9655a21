"""Time and peak memory of reading ever larger TMX files, made by repeating the bundled sample.

python benchmarks/large_tmx.py --megabytes 50 1000
"""

import argparse
import sys
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

from measure import describe_machine, measure_command

import ndam_lightning
from ndam_lightning.text.lines import read_lines

SAMPLE = Path(ndam_lightning.__file__).parent / "sample/ar-en/ted"
COUNT_PAIRS = """
import sys
from ndam_lightning.text.inputs import pair_sides
from ndam_lightning.text.lines import read_blocks
print(sum(len(source.text) for source, _ in read_blocks(*pair_sides(sys.argv[1], languages=["ar", "en"]))))
"""


def write_tmx(path, megabytes):
    """Gives the number of units."""
    unit = '<tu>\n<tuv xml:lang="ar"><seg>{}</seg></tuv>\n<tuv xml:lang="en-US"><seg>{}</seg></tuv>\n</tu>\n'
    units = list(
        map(unit.format, *(map(escape, read_lines(SAMPLE / f"train.{side}")) for side in ("ar", "en")), strict=False)
    )
    body = "".join(units).encode()
    copies = -(-megabytes * 10**6 // len(body))
    with path.open("wb") as file:
        file.writelines([b'<tmx version="1.4"><header/><body>\n', *[body] * copies, b"</body></tmx>\n"])
    return copies * len(units)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[50, 1000])
    sizes = parser.parse_args().megabytes
    print(f"{describe_machine()}\n\n| MB | Pairs | CPU seconds | Peak MB |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for megabytes in sizes:
            path = Path(scratch, "large.tmx")
            pairs = write_tmx(path, megabytes)
            result = measure_command([sys.executable, "-c", COUNT_PAIRS, path])
            assert int(result.stdout) == pairs
            print(f"| {megabytes} | {pairs:,} | {result.cpu_seconds:.1f} | {result.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main()
