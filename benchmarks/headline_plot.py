"""Draw docs/speed.svg from the README's table of peers, so that the two cannot disagree."""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
ROW = re.compile(r"^\| ([^|]+) \| ([^|]+) \| ([\d.]+)x \|", re.MULTILINE)


def main():
    rows = [(f"{work} ({peer})", float(ratio)) for work, peer, ratio in ROW.findall((ROOT / "README.md").read_text())]
    names, ratios = zip(*reversed(rows), strict=True)
    figure = Figure(figsize=(7.5, 0.6 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, ratios, 0.65, color="#2b6cb0"), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="Speed on one core, where the peer is 1", xlim=(0, 1.1 * max(ratios)))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)
    # The same table then gives the same bytes.
    with mpl.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(ROOT / "docs/speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
