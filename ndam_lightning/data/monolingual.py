"""The text of a language model: the target side of the parallel corpora, and every `mono.<language>` file."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ndam_lightning.data.corpora import Corpora, sample_pairs
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.support.arrays import compute_offsets
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.text.sentences import Bitext, Sentences, WordIndex


def add_monolingual_text(corpora: Corpora) -> Corpora:
    """Append in-domain text to the in-domain corpus, and add each other directory's as an out-of-domain corpus."""
    settings = corpora.settings
    if not settings.monolingual or not corpora.text:
        return corpora
    in_domain = corpora.in_domain
    out_domains = list(corpora.out_domains)
    # All of it counts towards the vocabulary, as all parallel text does.
    all_text = list(corpora.all_training_text)
    for domain, texts in corpora.text.read_monolingual_by_domain(list(corpora.text.train)).items():
        corpus = _create_corpus(texts, f"{domain} (monolingual)", settings.max_length)
        all_text.append(corpus.bitext)
        if domain == in_domain.name:
            target = in_domain.bitext.target.take(in_domain.rows)
            in_domain = _create_corpus([target, *texts], domain, settings.max_length)
        elif domain in corpora.text.out_domains or settings.out_domains is None:
            out_domains.append(replace(corpus, mask=sample_pairs(corpus.mask, settings.max_out_pairs, settings.seed)))
    return replace(corpora, in_domain=in_domain, out_domains=out_domains, all_training_text=all_text)


def _create_corpus(texts: Sequence[Sentences], name: str, max_length: int) -> AlignedCorpus:
    text = texts[0] if len(texts) == 1 else _concatenate_texts(texts)
    key = compute_digest(
        [list(text.words), *(hashlib.sha256(part.data).hexdigest() for part in (text.ids, text.offsets))]
    )
    # A network without a source window never reads the source, so the target can serve as both sides.
    bitext = Bitext(text, text)
    return replace(AlignedCorpus.without_links(bitext), mask=bitext.compute_usable_mask(max_length), name=name, key=key)


def _concatenate_texts(texts: Sequence[Sentences]) -> Sentences:
    index = WordIndex()
    ids = np.concatenate([index.add(text.words)[text.ids] for text in texts])
    return Sentences(index.words, ids, compute_offsets(np.concatenate([text.lengths for text in texts])))
