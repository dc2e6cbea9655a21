import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from small_runs import NPLM, load_golden_model, read_golden_text

from ndam_lightning import ModelSettings
from ndam_lightning.alignment.links import parse_links
from ndam_lightning.corpus.vocabulary import Vocabulary
from ndam_lightning.data.windows import AlignedCorpus, Vocabularies, WindowReader
from ndam_lightning.text.lines import Lines
from ndam_lightning.text.sentences import Bitext, Sentences


def test_ngrams_equal_those_of_moses():
    model = load_golden_model()
    source, target, links = read_golden_text()
    bitext = model.tokenizers.for_tokenized_text().encode(source, target)
    corpus = model.align(bitext, parse_links(Lines(links), bitext))
    ngrams = model.create_reader(corpus).read_windows(corpus.rows).gather_ngrams(model.network.model_settings).numpy()

    # Moses numbers the markers by their frequency, so ids are compared through their spellings.
    moses_target, moses_source = ((NPLM / f"vocab.{side}").read_text().split() for side in ("target", "source"))
    to_moses = [moses_target.index(word.strip()) for word in model.vocabularies.target.list_spellings()]
    to_moses += [len(moses_target) + moses_source.index(word) for word in model.vocabularies.source.list_spellings()]
    assert np.array_equal(np.array(to_moses)[ngrams], np.loadtxt(NPLM / "corpus.numberized", int))


sentences = st.lists(st.sampled_from("abcz"), max_size=6)


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5), st.sampled_from([0, 1, 3, 9]), st.data())
def test_any_window_equals_slicing_padded_lists(pairs, width, data):
    history = data.draw(st.integers(0 if width else 1, 10))
    centres = [[data.draw(st.integers(0, len(source))) for _ in target] for source, target in pairs]
    rows = data.draw(st.permutations(range(len(pairs))))
    bitext = Bitext(*(Sentences.from_tokens(side) for side in zip(*pairs, strict=True)))
    affiliation = np.array([centre for line in centres for centre in line], np.uint16)
    vocabularies = Vocabularies(Vocabulary("abc"), Vocabulary("cba"))
    shape = ModelSettings(source_words=width, history=history)
    reader = WindowReader(AlignedCorpus(bitext, affiliation, np.ones(len(pairs), bool)), vocabularies, shape)

    expected = []
    for row in rows:
        source, target = ([word.replace("z", "<unk>") for word in side] for side in pairs[row])
        padded = ["<s>"] * (width // 2) + source + ["</s>"] * width
        before = ["<s>"] * history + target + ["</s>"]
        for place, centre in enumerate([*centres[row], len(source)]):
            window = [f"source {word}" for word in padded[centre : centre + width]]
            expected.append(window + before[place : place + history + 1])
    names = vocabularies.target.list_spellings() + [f"source {word}" for word in vocabularies.source.list_spellings()]
    assert np.array(names)[reader.read_windows(np.array(rows)).gather_ngrams(shape)].tolist() == expected
