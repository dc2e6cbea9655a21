from ndam_lightning.text.tokenizer import Tokenizer
from ndam_lightning.text.truecase import learn_casing


def learn_casing_from_lines(*corpora):
    return learn_casing(Tokenizer.create_verbatim().encode(lines) for lines in corpora)


def test_only_words_in_mid_sentence_are_evidence():
    casing = learn_casing_from_lines(
        ["The cat saw the dog .", "The end . The Only Apple", '" The apple'], ["", "An Apple"]
    )
    assert casing["the"] == "the"
    assert casing["apple"] == "Apple"
    assert "an" not in casing


def test_a_tie_does_not_depend_on_the_order_of_the_text():
    assert learn_casing_from_lines(["a May may"]) == learn_casing_from_lines(["a may May"]) == {"may": "may"}


def test_only_the_first_word_of_each_sentence_changes():
    tokenizer = Tokenizer("en", "truecase", casing={"the": "the", "paris": "Paris"})
    lines = ['"The cat saw The Hague. The end!', "", "?!", "paris or paris", "Unseen"]
    assert [" ".join(tokens) for tokens in tokenizer.encode(lines).to_token_lists()] == [
        '" the cat saw The Hague . the end !',
        "",
        "? !",
        "Paris or paris",
        "Unseen",
    ]


def test_empty_input_gives_empty_results():
    assert learn_casing_from_lines([], [""]) == {}
    assert Tokenizer("en", "truecase").encode([]).to_token_lists() == []
