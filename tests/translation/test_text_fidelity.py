from itertools import product

from ndam_lightning import DataSettings, TranslationSettings, build_system, prepare_corpora

SETTINGS = TranslationSettings(tuning_iterations=0, class_order=0, source_classes=2)


def build_from_pairs(directory, pairs, source, target):
    (directory / "ted").mkdir()
    for split, rows in ("train", pairs[1:]), ("dev", pairs[:1]):
        for language, lines in zip((source, target), zip(*rows, strict=True), strict=True):
            (directory / "ted" / f"{split}.{language}").write_text("\n".join(lines))
    corpora = prepare_corpora(DataSettings(root=directory, source=source, target=target, test_pairs=0))
    return build_system(corpora, SETTINGS, directory / "system")


def test_three_letter_codes_give_french_elision_and_typography(tmp_path):
    nouns = [("water", "L’eau"), ("oil", "L’huile"), ("tree", "L’arbre"), ("bird", "L’oiseau")]
    adverbs = [("here", "ici"), ("there", "là"), ("far", "loin"), ("outside", "dehors")]
    pairs = [(f"The {a} is {b}!", f"{x} est {y}\u202f!") for (a, x), (b, y) in product(nouns, adverbs)]
    assert build_from_pairs(tmp_path, pairs, "eng", "fra").translate([pairs[0][0]]) == [pairs[0][1]]


def test_chinese_output_is_joined(tmp_path):
    subjects = [("Cats", "猫"), ("Dogs", "狗"), ("Birds", "小鸟"), ("We", "我们")]
    nouns = [("water", "水"), ("apples", "苹果"), ("fish", "鱼"), ("rice", "米饭")]
    pairs = [(f"{a} want {b}.", f"{x}要{y}。") for (a, x), (b, y) in product(subjects, nouns)]
    assert build_from_pairs(tmp_path, pairs, "en", "zh").translate([pairs[0][0]]) == [pairs[0][1]]


def test_no_unit_changes_a_number_that_the_corpus_mistranslates(tmp_path):
    pairs = [("take it", "nimm es"), *[("take 2.5 now", "nimm 7 jetzt"), ("take 4.5 now", "nimm 4,5 jetzt")] * 10]
    system = build_from_pairs(tmp_path, pairs, "en", "de")
    assert all("7" not in translation.tokens for translation in system.decode(["take", "2.5", "now"], 20))
    assert system.decode(["take", "4.5", "now"])[0].tokens == ["nimm", "4,5", "jetzt"]
    assert system.translate(["take 2.5 now"]) == ["nimm 2,5 jetzt"]
