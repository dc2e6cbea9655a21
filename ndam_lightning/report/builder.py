"""Builds a report from directories of runs, and saves it."""

import logging
import mimetypes
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.report.baselines import assign_baselines, measure_significance
from ndam_lightning.report.comparisons import Comparison, group_runs
from ndam_lightning.report.formats import render_csv, render_markdown, render_text
from ndam_lightning.report.runs import SkipReasons, find_runs
from ndam_lightning.support.files import PathLike, expand_path, write_file_atomically
from ndam_lightning.support.tables import escape_unprintable
lazy from ndam_lightning.report.page import render_html

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """The result of `build_report`. `text`, `markdown`, `csv` and `html` each return it in that format."""

    comparisons: list[Comparison]
    skipped: SkipReasons
    example_count: int

    def text(self) -> str:
        return render_text(self.comparisons)

    def markdown(self) -> str:
        return render_markdown(self.comparisons, self.skipped, self.example_count)

    def csv(self) -> str:
        return render_csv(self.comparisons)

    def html(self) -> str:
        return render_html(self.comparisons, self.skipped, self.example_count)

    def save(self, path: PathLike) -> None:
        """Write one .html, .md or .csv file or, if `path` names a directory, all three into it as `report.*`.

        Raise `InputError` if `path` names a file of another type.
        """
        path = expand_path(path)
        renderers = {".html": self.html, ".md": self.markdown, ".csv": self.csv}
        if path.suffix.lower() in renderers and not path.is_dir():
            texts = {path: renderers[path.suffix.lower()]()}
        elif path.is_file() or (mimetypes.guess_type(path.name)[0] and not path.is_dir()):
            raise InputError(f"{path} is a file of another type; name a directory, or a {', '.join(renderers)} file")
        else:
            texts = {path / f"report{suffix}": render() for suffix, render in renderers.items()}
        for file, text in texts.items():
            # Excel reads UTF-8 only after a byte-order mark.
            needs_bom = file.suffix.lower() == ".csv" and not text.isascii()
            with write_file_atomically(file) as staging_path:
                staging_path.write_text(text, encoding="utf-8-sig" if needs_bom else "utf-8")
            log.info("Wrote %s", escape_unprintable(str(file)))


def build_report(
    folders: PathLike | Iterable[PathLike], *, baseline: str | Sequence[str] = (), examples: int = 3
) -> Report:
    """Compare the finished runs under the directories `folders`. Unfinished and damaged runs are logged and skipped.

    `baseline` is a method, a domain set, a `key=value` or a run directory, or several that must all match.
    By default it is the concatenation. `examples` is how many better and worse translations each method shows.
    Raise `InputError` if there is no finished run, and `ConfigError` if no row matches `baseline`.
    """
    if examples < 0:
        raise ConfigError(f"examples must be at least 0, not {examples}")
    directories = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    runs, skipped = find_runs(directories)
    comparisons = group_runs(runs, skipped)
    for path, reason in skipped.items():
        log.warning("Skipped %s", escape_unprintable(f"{path}: {reason}"))
    if not runs:
        raise InputError(escape_unprintable(f"there is no finished run in {', '.join(map(str, directories))}"))
    assign_baselines(comparisons, [baseline] if isinstance(baseline, str) else baseline)
    for comparison in comparisons:
        measure_significance(comparison)
    return Report(comparisons, skipped, examples)
