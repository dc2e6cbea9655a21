"""Fine-tuning, mixtures, fusion, ensembles and language models."""

import shutil

import numpy as np
import pytest
import torch
from small_runs import (
    MODEL_SETTINGS,
    OVERRIDES,
    SETTINGS,
    assert_success,
    compute_all_logits,
    create_network,
    get_error_line,
)

from ndam_lightning import (
    Adaptation,
    DataSettings,
    Ensemble,
    Model,
    NDAMDataModule,
    NdamError,
    SoulSettings,
    adapt,
    evaluate,
    export_model,
    load_config,
    prepare_corpora,
    prepare_student,
)
from ndam_lightning.adaptation.methods.fusion import fuse_models
from ndam_lightning.models.evaluation import evaluate_corpora

TREE = SoulSettings(short_list=50, classes=8, branching=6)
SOUL = SETTINGS.replace(output="soul", soul=TREE)


def create_settings(method, base=SETTINGS, **options):
    return base.replace(adaptation=Adaptation(method=method, **options))


def score_dev(model, corpora):
    return model.score_corpus(corpora.dev[0]).astype(float)


def compute_dev_perplexity(model, corpora):
    return evaluate_corpora(model, corpora.dev, "dev").perplexity


@pytest.fixture(scope="module")
def mixture(corpora):
    return adapt(corpora, create_settings("mixture"))


def test_fine_tuning_improves_the_general_model_and_accepts_one_by_path(corpora, tmp_path):
    settings = create_settings("finetune", rate=1)
    data = prepare_student(corpora, settings)
    assert data.stage.ngram_count == corpora.in_domain.ngram_count
    data.stage.start_model.save(tmp_path / "general")
    tuned, by_path = adapt(corpora, settings), adapt(corpora, settings.replace(start_from=tmp_path / "general"))
    assert compute_dev_perplexity(tuned, corpora) < 0.95 * compute_dev_perplexity(data.stage.start_model, corpora)
    torch.testing.assert_close(by_path.network.state_dict(), tuned.network.state_dict())


def test_a_mixture_is_the_weighted_sum_of_its_members_at_the_best_weights(mixture, corpora):
    members = [Model(network, mixture.vocabularies, mixture.tokenizers, None) for network in mixture.networks]
    probabilities = np.exp([score_dev(member, corpora) for member in members])
    weights = mixture.info["mixture_weights"]
    assert list(weights) == [corpus.name for corpus in corpora.train]
    assert max(weights, key=weights.get) == "ted"
    best = np.log(np.array(list(weights.values())) @ probabilities)
    np.testing.assert_allclose(score_dev(mixture, corpora), best, atol=1e-4)
    others = np.random.default_rng(0).dirichlet(np.full(len(members), 0.3), 200)
    assert np.log(others @ probabilities).mean(1).max() <= best.mean() + 1e-5


@pytest.mark.parametrize("hidden", [[6], [6, 4]])
def test_a_fused_network_starts_at_the_mean_of_its_parts(corpora, hidden):
    shape = MODEL_SETTINGS.replace(hidden=hidden)
    words = corpora.build_vocabularies(shape)
    networks = [create_network(shape, words.input_size, words.output_size, seed) for seed in (0, 1)]
    fused = fuse_models([Model(network, words, corpora.tokenizers, None) for network in networks]).network
    context = torch.randint(words.input_size, (7, shape.context_size), generator=torch.Generator().manual_seed(0))
    expected = sum(compute_all_logits(network, context) for network in networks) / 2
    torch.testing.assert_close(compute_all_logits(fused, context), expected)


@pytest.mark.parametrize(("base", "layers"), [(SETTINGS, "all"), (SOUL, "output")])
def test_fusion_trains_the_layers_asked_for(corpora, base, layers):
    settings = create_settings("fusion", base, layers=layers)
    start, model = prepare_student(corpora, settings).stage.start_model, adapt(corpora, settings)
    before = start.network.state_dict()
    moved = {name for name, value in model.network.state_dict().items() if not value.equal(before[name])}
    assert moved == {
        name for name in before if name != "output_layer.slots" and (layers == "all" or name.startswith("output"))
    }
    assert model.network.model_settings.hidden == (32,)
    assert compute_dev_perplexity(model, corpora) < compute_dev_perplexity(start, corpora)


def test_the_best_recipe_gives_a_plain_self_normalised_network_that_beats_the_default(corpora, tmp_path):
    best = load_config("+experiment=ar_en_best", *OVERRIDES, "recipe.epochs=6").training
    model, plain = adapt(corpora, best), adapt(corpora, SETTINGS.replace(recipe=SETTINGS.recipe.replace(epochs=6)))
    assert model.network.state_dict().keys() == plain.network.state_dict().keys()
    assert compute_dev_perplexity(model, corpora) == pytest.approx(
        min(point["perplexity"] for point in model.info["learning_curve"]), rel=1e-4
    )
    assert compute_dev_perplexity(model, corpora) < compute_dev_perplexity(plain, corpora)
    assert np.abs(model.score_corpus(corpora.dev[0], "none") - score_dev(model, corpora)).mean() < 1
    assert "BilingualNPLM" in export_model(model, tmp_path / "moses")


def test_soul_learns_about_as_well_as_the_full_softmax(corpora):
    soul, softmax = (adapt(corpora, settings) for settings in (SOUL, SETTINGS.replace(output="softmax")))
    assert compute_dev_perplexity(soul, corpora) < 1.1 * compute_dev_perplexity(softmax, corpora)


def test_an_ensemble_of_soul_models_survives_saving_and_names_its_limits(corpora, ndam, tmp_path):
    model = adapt(corpora, SOUL.replace(ensemble=Ensemble(members=2)))
    assert not model.networks[0].encoder.projection.equal(model.networks[1].encoder.projection)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(score_dev(Model.load(tmp_path / "model"), corpora), score_dev(model, corpora))
    assert "ndam rescore" in get_error_line(ndam("export", tmp_path / "model", tmp_path / "moses"))
    with pytest.raises(NdamError, match="mixture of 2 networks, and start_from takes a single one"):
        adapt(corpora, SETTINGS.replace(start_from=tmp_path / "model"))


def test_a_mixture_rescores_as_it_scores(mixture, ndam, tmp_path):
    mixture.save(tmp_path / "model")
    (tmp_path / "source").write_text("هذا كتاب\n")
    (tmp_path / "list").write_text("0 ||| this is a book ||| LM0= 1 ||| 1\n")
    arguments = "--source", tmp_path / "source", "--nbest", tmp_path / "list", "--normalized", "--score-end"
    value = float(ndam("rescore", tmp_path / "model", *arguments).stdout.split("NDAM0=")[1].split()[0])
    assert value == pytest.approx(mixture.score(["هذا كتاب"], ["this is a book"], share_unk=True)[0], abs=1e-3)
    with pytest.raises(NdamError, match="is a mixture of 4 networks"):
        export_model(mixture, tmp_path / "moses")


def test_a_language_model_learns_from_monolingual_text_and_ignores_the_source(tmp_path):
    root = shutil.copytree(DataSettings(source="en", target="fr").directory, tmp_path / "corpus")
    (root / "web").mkdir()
    (root / "web" / "mono.fr").write_text("le zèbre broute\n\n" * 300)
    (root / "ted" / "mono.fr").write_text("un okapi dort\n" * 200)
    corpora = prepare_corpora(DataSettings(root=root, source="en", target="fr"))
    settings = SOUL.replace(model=MODEL_SETTINGS.replace(source_words=0, history=10))
    assert (
        prepare_student(corpora, settings).stage.ngram_count
        == sum(corpus.ngram_count for corpus in corpora.train) + 4 * 500
    )
    assert (
        prepare_student(corpora, create_settings("finetune", settings)).stage.ngram_count
        == corpora.in_domain.ngram_count + 4 * 200
    )
    model = adapt(corpora, settings)
    scores = model.score(["a", "something else", "a"], ["le zèbre broute", "le zèbre broute", "broute le zèbre"])
    assert scores[0] == scores[1] > scores[2] + 2
    assert evaluate(model, root / "ted" / "dev.fr").perplexity == pytest.approx(compute_dev_perplexity(model, corpora))
    alone = prepare_student(prepare_corpora(corpora.settings.replace(out_domains=[])), settings)
    assert (alone.stage.ngram_count, alone.vocabularies) == (
        corpora.in_domain.ngram_count + 4 * 200,
        model.vocabularies,
    )


def test_a_fine_tuned_run_does_not_resume_from_another_general_model(ndam, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_success(ndam("train", "adaptation=finetune", *OVERRIDES, "hydra.run.dir=run"))
    assert "cannot resume from" in get_error_line(ndam("train", "resume=run", "recipe.epochs=1"))
    assert "use recipe.epochs" in get_error_line(ndam("train", "adaptation=mixture", *OVERRIDES, "trainer.max_steps=1"))


@pytest.mark.parametrize("settings", [create_settings("finetune"), create_settings("mixture"), SOUL])
def test_the_data_module_refuses_settings_that_it_would_ignore(corpora, settings):
    with pytest.raises(NdamError, match=r"use (prepare_student|adapt)"):
        NDAMDataModule(corpora, settings)
