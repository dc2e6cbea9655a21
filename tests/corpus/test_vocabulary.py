from ndam_lightning.corpus.vocabulary import UNKNOWN, Vocabulary

COUNTS = {"b": 5, "a": 5, "<s>": 4, "c": 2, "once": 1}


def test_words_rank_by_count_then_spelling():
    assert Vocabulary.from_counts(COUNTS, 6, 1).list_spellings() == ["<unk>", "<s>", "</s>", "a", "b", "<s>"]


def test_rare_words_are_unknown_even_where_all_would_fit():
    assert Vocabulary.from_counts(COUNTS, 1000, 2).lookup_ids(["c", "once", "never"]).tolist() == [6, UNKNOWN, UNKNOWN]


def test_text_never_maps_to_a_boundary_marker():
    assert Vocabulary.from_counts(COUNTS, 1000, 2).lookup_ids(["<s>", "</s>"]).tolist() == [5, UNKNOWN]


def test_pruned_and_foreign_words_differ_for_teachers():
    vocabulary = Vocabulary.from_counts(COUNTS, 6, 2, mark_foreign=True)
    spellings = [vocabulary.list_spellings()[word] for word in vocabulary.lookup_ids(["a", "c", "once", "never"])]
    assert spellings == ["a", "<unk>", "<unk>", "<unk_o>"]
    assert len(vocabulary) == 6
