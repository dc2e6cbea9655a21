"""The sweeps for the papers' tables."""

import pytest
import yaml
from paths import REPOSITORY, SAMPLE
from small_runs import OVERRIDES, assert_success, read_metrics

from ndam_lightning import load_config
from ndam_lightning.experiment import entry

SWEEPS = REPOSITORY / "conf" / "sweep"
ROW_COUNTS = {"joty_2": 16, "joty_3": 7, "joty_4": 9, "joty_5": 5, "joty_6": 8, "lavergne_1": 11, "lavergne_2": 4}


def list_rows(table):
    return yaml.safe_load((SWEEPS / f"{table}.yaml").read_text())["hydra"]["sweeper"]["params"]["row"].split(", ")


@pytest.mark.slow
def test_rows_are_distinct_systems_of_their_languages():
    assert {table: len(set(list_rows(table))) for table in ROW_COUNTS} == ROW_COUNTS
    table_by_row = {row: table for table in ROW_COUNTS for row in list_rows(table)}
    assert table_by_row.keys() == {path.stem for path in (REPOSITORY / "conf" / "row").iterdir()}
    systems = set()
    for row, table in table_by_row.items():
        config = load_config(f"+sweep={table}", f"row={row}", f"data.root={SAMPLE}")
        systems.add(config.replace(name="").model_dump_json())
        assert config.name == row
        assert config.data.directory == SAMPLE / row[:5].replace("_", "-")
        assert (config.translation.method == "none") == (table == "joty_2")
        assert (config.output == "soul") == (table == "lavergne_2")
        assert (config.adaptation.method == "finetune") == ("adapted" in row)
    assert len(systems) == len(table_by_row)


@pytest.mark.slow
def test_table_starts_job_for_each_row_and_overrides_take_precedence(ndam, tmp_path, monkeypatch):
    jobs = {}
    monkeypatch.setattr(entry, "_train", lambda config, _, directory, swept: jobs.update({directory: config}) or 0.0)
    options = ["selection.keep=0.5", f"hydra.sweep.dir={tmp_path}"]
    assert_success(ndam("train", "+sweep=joty_5", *options))
    assert len(jobs) == ROW_COUNTS["joty_5"]
    # The job of en_de_cat with selection.keep=0.5 is common to both tables.
    assert_success(ndam("train", "+sweep=joty_6", "row=en_de_cat,en_de_mml", "selection.keep=0.5,0.1", options[1]))
    assert len(jobs) == ROW_COUNTS["joty_5"] + 3
    assert {config.selection.keep for config in jobs.values()} == {0.5, 0.1}


def test_repeated_table_keeps_finished_jobs(ndam, tmp_path):
    command = ["train", "+sweep=joty_2", *OVERRIDES, f"hydra.sweep.dir={tmp_path}"]
    assert_success(ndam(*command, "row=ar_en_in"))
    repeated = assert_success(ndam(*command, "row=ar_en_in,ar_en_un_alone"))
    assert repeated.stderr.count("had finished already") == 1
    assert [list(read_metrics(run)["data"]) for run in sorted(tmp_path.glob("ar_en*"))] == [["ted"], ["un"]]
    assert "out-of-domain only" in assert_success(ndam("report", tmp_path)).stdout
