from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
GOLDEN = REPOSITORY / "tests" / "golden"
SAMPLE = REPOSITORY / "ndam_lightning" / "sample"
SHARED_DATA = REPOSITORY.parent / "shared" / "data"
