import subprocess
import sys
import zipfile

import pytest
from paths import REPOSITORY
from small_runs import OVERRIDES, read_metrics


@pytest.mark.slow
def test_wheel_trains_in_any_directory(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"ndam_lightning"}
        wheel.extractall(tmp_path / "site")
    code = (
        "import sys; sys.path.insert(0, 'site'); from ndam_lightning.cli import main; "
        "assert 'site' in main.__file__; main.main()"
    )
    command = [sys.executable, "-c", code, "train", "+experiment=ar_en_ndam_v1", *OVERRIDES]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    (run,) = (tmp_path / "outputs").iterdir()
    assert read_metrics(run)["sample"]
