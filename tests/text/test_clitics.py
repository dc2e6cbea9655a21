import json
import logging
import pickle
import random
from collections import Counter

import pytest
from paths import GOLDEN

from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.corpus.tokenizer_training import learn_tokenizers
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.cache import Cache
from ndam_lightning.text import tokenizer
from ndam_lightning.text.clitic_rules import generate_analyses, is_clitic
from ndam_lightning.text.clitics import STEM_TABLE, create_segmenter, learn_stems
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.tokenizer import ArabicTokenizer, Tokenizer, require_same_clitics

# Model-written.
TEXT = 20 * [
    "الكتاب كتاب بكتاب المدرسة مدرسة الوقت وقت بوقت اللغة لغة الملك ملك العربي عربي العرب",
    "يكتب كتبوا المستوى مستوى الأبناء أبناء الطريق طريق البيت بيت",
]
ARABIC = ArabicTokenizer("ar", stems=learn_stems(Counter(Tokenizer("ar").tokenize(" ".join(TEXT)))))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("وَبِكِتَابِهِمْ", "و+ ب+ كتاب +هم"),
        ("فالطريق كالبيت", "ف+ الطريق ك+ البيت"),
        ("للمدرسة للغة لله", "ل+ المدرسة ل+ اللغة ل+ الله"),
        ("مدرستنا مستواه أبنائها كتبوه", "مدرسة +نا مستوي +ه ابناء +ها كتبوا +ه"),
        ("وسيكتبها", "و+ س+ يكتب +ها"),
        ("كتاب وقت ملك عربي بيت", "كتاب وقت ملك عربي بيت"),
        ("كان في ذلك لكن", "كان في ذلك لكن"),
        ("لأنهم وعليه بها مما", "ل+ ان +هم و+ علي +ه ب+ +ها من ما"),
        ("وبـ300 لـGoogle و الكتاب؟", "و+ ب+ 300 ل+ google و+ الكتاب ?"),
        ("والزرافات بالمجرات بكين", "و+ الزرافات ب+ المجرات بكين"),
        ("c++ a+b", "c + + a + b"),
        ("", ""),
    ],
)
def test_known_segmentations(text, tokens):
    assert ARABIC.tokenize(text) == tokens.split()


def list_joined_forms(tokens):
    """All the ways to write the tokens as one word."""
    stem = next(token for token in tokens if not is_clitic(token))
    before, after = (tokens[: tokens.index(stem)], tokens[tokens.index(stem) + 1 :])
    forms = {stem}
    if after:
        endings = [("ة", "ت"), ("ي", "ا"), ("وا", "و"), ("ء", "ي"), ("ء", "و"), ("تم", "تمو")]
        forms |= {stem.removesuffix(old) + new for old, new in endings if stem.endswith(old)}
    if before[-1:] == ("ل+",):
        forms |= {form[cut:] for form in forms for cut, start in [(1, "ال"), (2, "الل")] if form.startswith(start)}
    return {"".join([*before, form, *after]).replace("+", "") for form in forms}


def test_every_analysis_joins_to_its_word():
    generator = random.Random(1)
    for _ in range(3000):
        word = "".join(generator.choices("وفبلكسالتيهمنة", k=generator.randint(2, 8)))
        analyses = list(generate_analyses(word))
        assert analyses[0].tokens == (word,)
        assert all(word in list_joined_forms(analysis.tokens) for analysis in analyses)


def test_stems_are_found_without_ever_being_seen_alone():
    generator = random.Random(2)
    stems = {generator.choice("وبكلدرجح") + "".join(generator.choices("درجحصطعقشز", k=3)) for _ in range(100)}
    frames = [("", "ال", ""), ("و+ ", "ال", ""), ("", "", " +ها"), ("ب+ ", "", ""), ("و+ ", "", " +هم")]

    def join_tokens(tokens):
        return tokens.replace("+", "").replace(" ", "")

    counts = {join_tokens(before + article + stem + after): 9 for stem in stems for before, article, after in frames}
    segment = create_segmenter(learn_stems(counts))
    for tokens in [form for stem in stems for form in (stem, f"ف+ {stem} +ه", f"و+ ب+ {stem} +نا")]:
        assert segment(join_tokens(tokens)) == tuple(tokens.split())


def test_the_table_does_not_depend_on_order_and_may_be_empty():
    counts = Counter(" ".join(TEXT).split())
    assert learn_stems(counts) == learn_stems(dict(reversed(counts.items())))
    assert STEM_TABLE.fullmatch(learn_stems(counts))
    assert ArabicTokenizer("ar", stems=learn_stems({"hello": 3})).tokenize("وفيه") == ["و+", "في", "+ه"]


def test_tokenized_text_keeps_its_tokens_and_attached_clitics_are_reported_once(caplog):
    tokenizer._warn_about_unsplit_clitics.cache_clear()
    split = ARABIC.for_tokenized_text()
    with caplog.at_level(logging.WARNING):
        tokens = ARABIC.tokenize("وبكتابهم للمدرسة")
        assert split.tokenize(" ".join(tokens)) == tokens
        assert not caplog.records
        for _ in range(2):
            assert split.tokenize("وبكتابهم للمدرسة") == ["وبكتابهم", "للمدرسة"]
    assert caplog.text.count("data.clitics=false") == 1


def test_stem_table_round_trips_and_is_validated(tmp_path):
    pair = TokenizerPair(ARABIC, Tokenizer("en"))
    pair.save(tmp_path)
    assert TokenizerPair.load(tmp_path) == pair == pickle.loads(pickle.dumps(pair))
    saved = json.loads((tmp_path / "text.json").read_text())
    for stems in "كتاب x ", 3, None:
        (tmp_path / "text.json").write_text(json.dumps(saved | {"source": saved["source"] | {"stems": stems}}))
        with pytest.raises(InputError, match=r"text\.json"):
            TokenizerPair.load(tmp_path)


def test_format_1_keeps_words_whole_and_its_cache_keys(tmp_path):
    stored = json.loads((GOLDEN / "format-1/model/text.json").read_text())
    assert {"format": 1, **TokenizerPair.load(GOLDEN / "format-1/model").to_dict()} == stored
    stored["source"] |= {"language": "ar", "tokenized": False, "normalize": True}
    (tmp_path / "text.json").write_text(json.dumps(stored))
    assert TokenizerPair.load(tmp_path).source.tokenize("وبكتابهم وفيه") == ["وبكتابهم", "وفيه"]


def learn_pair(tmp_path, **settings):
    settings = DataSettings(root=tmp_path, **settings)
    return learn_tokenizers(settings, Cache(tmp_path), lambda pair: [pair.encode(TEXT, TEXT)])


@pytest.mark.parametrize("settings", [{}, {"clitics": True}, {"source": "ar-EG"}, {"case": "truecase"}])
def test_raw_arabic_source_text_is_split(tmp_path, settings):
    assert learn_pair(tmp_path, **settings).source.tokenize("وبكتابهم") == ["و+", "ب+", "كتاب", "+هم"]


@pytest.mark.parametrize("settings", [{"tokenized": True}, {"normalize": False}, {"source": "en", "target": "ar"}])
def test_clitics_stay_attached_in_other_text(tmp_path, settings):
    for pair in learn_pair(tmp_path, **settings), learn_pair(tmp_path, clitics=False):
        assert pair.source.tokenize("وبكتابهم") == pair.target.tokenize("وبكتابهم") == ["وبكتابهم"]
    with pytest.raises(ConfigError, match=r"data\.clitics=true needs"):
        learn_pair(tmp_path, clitics=True, **settings)


def test_a_model_must_split_as_the_run_does():
    require_same_clitics("m", ArabicTokenizer("ar"), ARABIC)
    require_same_clitics("m", Tokenizer("ar"), Tokenizer("ar"))
    with pytest.raises(ConfigError, match=r"data\.clitics=false"):
        require_same_clitics("m", Tokenizer("ar"), ARABIC)
    with pytest.raises(ConfigError, match=r"data\.clitics=true"):
        require_same_clitics("m", ARABIC, Tokenizer("ar"))
