from dataclasses import replace

import numpy as np
import pytest
from small_runs import SETTINGS

from ndam_lightning import (
    Adaptation,
    DataSettings,
    Model,
    NDAMDataModule,
    NDAMv2Weighting,
    TeacherSettings,
    prepare_corpora,
    prepare_teachers,
)
from ndam_lightning.errors import ConfigError
from ndam_lightning.experiment.metrics import compute_weight_metrics
from ndam_lightning.models.compatibility import load_compatible_model

V2 = SETTINGS.replace(adaptation=Adaptation(method="ndam_v2"), teacher=TeacherSettings(recipe={"epochs": 8}))


@pytest.fixture(scope="module")
def teachers(corpora):
    return prepare_teachers(corpora, V2)


def test_columns_hold_each_teachers_own_scores(corpora, teachers):
    for teacher in teachers:
        for corpus in corpora.train:
            expected = Model.load(teacher.directory).score_corpus(corpus)
            np.testing.assert_allclose(teacher.scores[corpus.name], expected, rtol=1e-3, atol=1e-4)


def test_unused_pairs_do_not_shift_a_column(corpora, teachers):
    subset = corpora.out_domains[0].select_rows(np.array([3, 4, 90]))
    settings = V2.replace(teacher=TeacherSettings(in_domain=teachers[0].directory, out_domain=teachers[1].directory))
    column = prepare_teachers(replace(corpora, out_domains=[subset]), settings)[0].scores[subset.name]
    used = np.repeat(subset.mask, np.diff(subset.ngram_offsets))
    np.testing.assert_allclose(column, teachers[0].scores[subset.name] * used, atol=1e-2)


def test_in_domain_text_weighs_most(corpora, teachers):
    means = {
        name: metrics["mean"] for name, metrics in compute_weight_metrics(corpora, teachers, NDAMv2Weighting()).items()
    }
    assert means.pop("ted") > 0.5 > max(means.values())


def test_teachers_share_a_vocabulary_in_which_foreign_words_are_unlikely(teachers):
    in_domain, out_of_domain = (Model.load(teacher.directory) for teacher in teachers)
    assert in_domain.vocabularies == out_of_domain.vocabularies
    assert in_domain.vocabularies.target.list_spellings()[-1] == "<unk_o>"
    foreign = (["قال"], ["the zzz"])
    assert in_domain.score_words(*foreign)[0][1] < -4 < out_of_domain.score_words(*foreign)[0][1]


def test_lambda_noise_and_method_leave_the_teachers_alone(corpora, teachers):
    other = V2.replace(adaptation=Adaptation(method="ndam_v1", lam=0.2), noise="uniform", output="softmax")
    entries = len(corpora.cache.list_entries())
    assert [teacher.directory for teacher in prepare_teachers(corpora, other)] == [teachers[0].directory]
    assert len(corpora.cache.list_entries()) == entries


def test_ndam_without_its_teachers_is_refused(corpora):
    with pytest.raises(ConfigError, match="prepare_teachers"):
        NDAMDataModule(corpora, V2)


def test_a_teacher_of_another_language_is_refused(corpora, finished_run):
    with pytest.raises(ConfigError, match="is en, not ar"):
        prepare_teachers(corpora, V2.replace(teacher=TeacherSettings(in_domain=finished_run)))


def test_a_teacher_that_spells_arabic_differently_is_refused(teachers):
    unnormalized = prepare_corpora(DataSettings(normalize=False))
    with pytest.raises(ConfigError, match="normalize=true"):
        load_compatible_model(teachers[0].directory, unnormalized)
