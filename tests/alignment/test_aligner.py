import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.errors import InputError
from ndam_lightning.text.sentences import Bitext


@pytest.fixture
def aligner_directory(aligner, tmp_path):
    aligner.save(tmp_path)
    return tmp_path


def test_unknown_words_link_to_each_other(aligner, method, encode_bitext):
    bitext = encode_bitext(
        ["der zaun ist klein .", "x y z", "haus zaun"], ["the fence is small .", "u v w", "fence house"]
    )
    *in_order, swapped = aligner.align(bitext).pharaoh()
    assert in_order == ["0-0 1-1 2-2 3-3 4-4", "0-0 1-1 2-2"]
    # The HMM has learned from this small corpus that words keep their order.
    assert swapped == "0-1 1-0" or method == "hmm"


def test_empty_and_overlong_pairs_keep_their_line_indices(aligner, encode_bitext):
    bitext = encode_bitext(
        ["", "haus", "w " * 2000, "das haus", "w " * 65_535, ""], ["house", "", "a b", "the house", "w " * 65_535, ""]
    )
    diagonal = " ".join(f"{n}-{n}" for n in range(65_535))
    assert aligner.align(bitext).pharaoh() == ["", "", "500-0 1500-1", "0-0 1-1", diagonal, ""]
    assert aligner.align(encode_bitext([], [])).pharaoh() == []
    assert aligner.align(encode_bitext([""], [""])).pharaoh() == [""]


def test_links_are_independent_of_block_size(aligner, corpus, monkeypatch):
    expected = aligner.align(corpus).pharaoh()
    monkeypatch.setattr(Bitext.iterate_blocks, "__defaults__", (25,))
    blocks = list(aligner.align_blocks(corpus))
    assert len(blocks) > 5
    assert [tokens for block, _ in blocks for tokens in block.target.to_token_lists()] == corpus.target.to_token_lists()
    assert [line for _, links in blocks for line in links.pharaoh()] == expected == aligner.align(corpus).pharaoh()


@pytest.mark.parametrize("pairs", [([], []), (["", "a"], ["b", ""]), (["a " * 81], ["b"])])
def test_training_without_usable_pairs_is_rejected(encode_bitext, pairs):
    with pytest.raises(InputError, match="no pair has 1 to 80 tokens"):
        Aligner.train([encode_bitext(*pairs)])


def test_links_are_equal_after_save_and_load(aligner, corpus, aligner_directory):
    assert Aligner.load(aligner_directory).align(corpus).pharaoh() == aligner.align(corpus).pharaoh()
    with pytest.raises(InputError, match="will not be overwritten"):
        aligner.save(aligner_directory)


@pytest.mark.slow
def test_load_does_not_import_numba(aligner_directory):
    script = f"import sys, {Aligner.__module__} as m; m.Aligner.load(sys.argv[1]); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, aligner_directory], check=True)


@pytest.mark.parametrize("name", ["aligner.json", "tables.safetensors"])
@pytest.mark.parametrize("damage", [None, lambda data: b"", lambda data: data[:-20], lambda data: data[:-1] + b"\x01"])
def test_error_names_missing_or_damaged_file(aligner_directory, name, damage):
    if damage:
        (aligner_directory / name).write_bytes(damage((aligner_directory / name).read_bytes()))
    else:
        (aligner_directory / name).unlink()
    with pytest.raises(InputError, match=name):
        Aligner.load(aligner_directory)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "other"}, "other aligner"),
        ({"format": 99}, "format 99"),
        ({"source": ["too", "few"]}, "does not match"),
        ({"target": [1]}, "list of words"),
        ({"forward": None, "crc32": None}, "damaged"),
        ({"forward": {"tension": float("nan"), "crc32": []}, "crc32": []}, "tension|does not match"),
    ],
)
def test_invalid_header_is_rejected(aligner_directory, change, message):
    path = aligner_directory / "aligner.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(InputError, match=message):
        Aligner.load(aligner_directory)


def test_table_with_wrong_dtype_is_rejected(aligner_directory):
    path = aligner_directory / "tables.safetensors"
    arrays = load_file(path)
    name = min(name for name in arrays if name.endswith(".columns"))
    save_file(arrays | {name: arrays[name].astype(np.int32)}, path)
    with pytest.raises(InputError, match="does not match"):
        Aligner.load(aligner_directory)
