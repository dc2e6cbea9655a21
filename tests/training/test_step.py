"""One training step, against NPLM, the paper's equations and plain autograd."""

import math
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from small_runs import QUIET_TRAINER_OPTIONS, load_golden_model, randomize_parameters, read_golden_text

from ndam_lightning import Adaptation, ModelSettings, NDAMModule, Recipe, SoulSettings, TrainingSettings
from ndam_lightning.alignment.links import parse_links
from ndam_lightning.data.loader import Batch
from ndam_lightning.models.base import TrainingStep
from ndam_lightning.models.network import export_weights, import_weights
from ndam_lightning.models.output.sampled_softmax import NO_CANDIDATE, find_most_frequent_outputs
from ndam_lightning.text.lines import Lines
from ndam_lightning.training.cuda_graphs import GraphRunner
from ndam_lightning.training.optimizer import RowOptimizer

WORDS, SIZE = 30, 24
SHAPE = ModelSettings(source_words=3, history=2, embedding=5, hidden=[12, 7])
SGD = Recipe(optimizer="sgd", learning_rate=1, schedule="halving", batch_size=SIZE, noise_samples=6)
SGD = SGD.replace(dropout=0, batch_dropout=0)
BEST = {
    "output": "sampled",
    "noise": "damped",
    "adaptation": Adaptation(method="tag"),
    "recipe": SGD.replace(tied=True),
}
SOUL = {"output": "soul", "soul": SoulSettings(short_list=4, classes=3, branching=3)}


def create_module(**settings):
    module = NDAMModule(TrainingSettings(**{"model": SHAPE, "recipe": SGD} | settings), 2 * WORDS, WORDS, 3)
    layer = module.network.output_layer
    if hasattr(layer, "fit_noise"):
        layer.fit_noise(torch.arange(WORDS))
    if hasattr(layer, "candidates"):
        layer.candidates[:, :3] = (torch.arange(2 * WORDS)[:, None] + torch.arange(3)) % WORDS
    return randomize_parameters(module)


def get_weights(module):
    return export_weights(module.network.merge_training_parameters())


def draw_samples(module, step=0):
    return module.sampler.draw_samples(0, step, torch.empty(SIZE))


def compute_total_loss(module, batch, step=0):
    return SIZE * module.compute_loss(batch, draw_samples(module, step))


def compute_dropout_scales(module, step):
    scales, kept_units = module.network.encoder.dropout(TrainingStep(None, None, draw_samples(module, step)))
    units = torch.arange(module.settings.model.hidden[0]).view(kept_units.block_count, -1)
    full_scales = torch.zeros(SIZE, units.numel())
    full_scales[:, units[kept_units.blocks].ravel()] = scales
    return full_scales


def create_batch(teachers=0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    ngrams = torch.randint(WORDS // 2, (SIZE, SHAPE.context_size + 1), generator=generator)
    batch = Batch(ngrams, torch.ones(SIZE), *torch.rand(teachers, SIZE, generator=generator))
    return batch._replace(domains=torch.arange(SIZE) % 3)


def train_on_batches(module, batches, **options):
    # In a loader of its own, since Lightning would take a list of tuples for several loaders.
    loader = torch.utils.data.DataLoader(batches, batch_size=None, collate_fn=lambda batch: batch)
    Trainer(accelerator="cpu", max_epochs=1, limit_val_batches=0, **QUIET_TRAINER_OPTIONS, **options).fit(
        module, loader
    )
    return get_weights(module)


def compute_reference_logits(weights, ngrams, keep=1.0):
    vectors = weights["embeddings"][ngrams[:, :-1]].flatten(1)
    hidden = torch.relu(vectors @ torch.cat(list(weights["projection"]), 1).T + weights["projection_bias"]) * keep
    if "layers.0.weight" in weights:
        hidden = torch.relu(hidden @ weights["layers.0.weight"].T + weights["layers.0.bias"])
    return hidden, hidden @ weights["output_weight"].T + weights["output_bias"]


def compute_reference_nce_loss(weights, module, batch, step, example_weights):
    """Equation 5, an example and a noise word at a time."""
    noise_words = draw_samples(module, step)["noise"]
    logits = compute_reference_logits(weights, batch.ngrams, compute_dropout_scales(module, step))[1]
    noise = (torch.arange(WORDS) + 0.5) / (torch.arange(WORDS) + 0.5).sum() * module.settings.recipe.noise_samples
    p_true = logits.exp() / (logits.exp() + noise)
    losses = [
        -p_true[n, word].log() - sum((1 - p_true[n, other]).log() for other in noise_words[n % len(noise_words)])
        for n, word in enumerate(batch.ngrams[:, -1])
    ]
    return (torch.stack(losses) * example_weights).mean()


def test_one_sgd_step_equals_that_of_nplm():
    model, (source, target, links) = load_golden_model(), read_golden_text()
    bitext = model.tokenizers.for_tokenized_text().encode(source, target)
    corpus = model.align(bitext, parse_links(Lines(links), bitext))
    ngrams = model.create_reader(corpus).read_windows(corpus.rows).gather_ngrams(model.network.model_settings)
    settings = TrainingSettings(
        model=model.network.model_settings, recipe=SGD.replace(batch_size=195), output="softmax"
    )
    module = NDAMModule(settings, model.vocabularies.input_size, model.vocabularies.output_size)
    module.network.load_state_dict(model.network.state_dict())
    expected = export_weights(load_golden_model("one_layer.after_step").network)
    torch.testing.assert_close(train_on_batches(module, [Batch(ngrams, torch.ones(195))]), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("method", "teachers"), [("ndam_v1", 1), ("ndam_v2", 2)])
def test_output_gradients_follow_equations_11_and_14(method, teachers):
    lam, batch = 0.6, create_batch(teachers)
    module = create_module(output="softmax", adaptation=Adaptation(method=method, lam=lam))
    compute_total_loss(module, batch).backward()
    hidden, logits = compute_reference_logits(get_weights(module), batch.ngrams)
    y, softmax = torch.eye(WORDS)[batch.ngrams[:, -1]], logits.softmax(1)
    p = (batch.p_in - (batch.p_out if teachers == 2 else 0))[:, None]
    on_logits = lam * (y - softmax) + (1 - lam) * (y * p - (y * p).sum(1, keepdim=True) * softmax)
    torch.testing.assert_close(-module.network.output_layer.vectors.weight.grad, on_logits.T @ hidden)


@pytest.mark.parametrize("output", ["nce", "softmax"])
def test_lambda_one_is_the_plain_model(output):
    adapted = train_on_batches(
        create_module(output=output, adaptation=Adaptation(method="ndam_v2", lam=1)), [create_batch(2)]
    )
    torch.testing.assert_close(
        adapted, train_on_batches(create_module(output=output), [create_batch()]), atol=0, rtol=0
    )


def test_negative_weights_are_clamped():
    module = create_module(adaptation=Adaptation(method="ndam_v2", lam=0.1))
    batch = create_batch()._replace(p_in=torch.zeros(SIZE), p_out=torch.ones(SIZE))
    assert compute_total_loss(module, batch) == 0


def test_self_normalisation_adds_the_squared_log_partition():
    plain, penalised, batch = (
        create_module(output="softmax"),
        create_module(output="softmax", self_normalization=0.1),
        create_batch(),
    )
    log_z = compute_reference_logits(get_weights(plain), batch.ngrams)[1].logsumexp(1)
    torch.testing.assert_close(
        compute_total_loss(penalised, batch) - compute_total_loss(plain, batch), 0.1 * log_z.square().sum()
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize(("clip", "hidden"), [(None, [96]), (0.01, [12, 7])])
def test_tuned_steps_equal_plain_autograd(optimizer, clip, hidden):
    recipe = SGD.replace(optimizer=optimizer, learning_rate=0.05, dropout=0.25, clip=clip, weight_decay=0.3)
    recipe = recipe.replace(batch_dropout=0.4)
    module = create_module(
        recipe=recipe, model=SHAPE.replace(hidden=hidden), adaptation=Adaptation(method="ndam_v2", lam=0.5)
    )
    batches = [create_batch(2, seed) for seed in range(3)]
    weights = {name: value.clone().requires_grad_() for name, value in get_weights(module).items()}
    tables = {name: [[] for _ in weights[name]] for name in ("embeddings", "output_weight") if optimizer == "adam"}
    others = [value for name, value in weights.items() if name not in tables]
    groups = [{"params": [one], "weight_decay": 0.3 * (one.dim() > 1)} for one in others]
    stock = (
        torch.optim.AdamW(groups, 0.05 * (SIZE / 1024) ** 0.5, (0.9, 0.99)) if tables else torch.optim.SGD(others, 0.05)
    )
    for step, batch in enumerate(batches):
        loss = compute_reference_nce_loss(weights, module, batch, step, 0.5 + 0.5 * (batch.p_in - batch.p_out))
        for value, gradient in zip(weights.values(), torch.autograd.grad(loss, list(weights.values())), strict=True):
            value.grad = gradient.clamp(-clip, clip) if clip else gradient
        stock.step()
        for name, histories in tables.items():
            for row, gradient, history in zip(weights[name].data, weights[name].grad, histories, strict=True):
                if gradient.any():
                    history.insert(0, float(gradient.square().mean()))
                    size = np.average(history, weights=0.99 ** np.arange(len(history))) ** 0.5
                    row -= recipe.table_learning_rate * (SIZE / 1024) ** 0.5 * (gradient / size + 0.3 * row)
    torch.testing.assert_close(train_on_batches(module, batches), weights, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("algorithm", ["norm", "value"])
def test_the_trainers_clipping_works_on_sparse_gradients(algorithm):
    before = get_weights(create_module())
    after = train_on_batches(
        create_module(), [create_batch()], gradient_clip_val=0.01, gradient_clip_algorithm=algorithm
    )
    moves = torch.cat([(after[name] - before[name]).flatten() for name in before])
    assert (moves.norm() if algorithm == "norm" else moves.abs().max()) == pytest.approx(0.01, rel=1e-3)


class EagerSteps:
    def __init__(self, step, device):
        self.run_steps = lambda steps: list(map(step, steps))


def run_graph_steps(module, batches, planned_ngram_count):
    """Call the function that a CUDA graph captures."""
    trainer = SimpleNamespace(
        strategy=SimpleNamespace(root_device=torch.device("cpu")),
        optimizers=[RowOptimizer(module.network, module.settings.recipe)],
        callbacks=[],
        precision="32-true",
    )
    steps = [(batch, draw_samples(module, step)) for step, batch in enumerate(batches)]
    rates = [[rate / (step + 1) for rate in module.settings.recipe.peak_rates] for step in range(len(batches))]
    GraphRunner(trainer, module.network, module.compute_loss, planned_ngram_count).run_steps(steps, rates)
    return module.network.state_dict()


ADAM = Recipe(batch_size=SIZE)
V2 = {"adaptation": Adaptation(method="ndam_v2")}


@pytest.mark.parametrize(
    ("settings", "planned_ngram_count"),
    [({"recipe": ADAM} | V2, math.inf), ({"output": "softmax"} | V2, 0), (V2, 0), (BEST, 0), (SOUL, 0)],
    ids=["nce-adam-compiled", "softmax", "nce", "best", "soul"],
)
def test_gpu_code_path_equals_cpu_code_path(settings, planned_ngram_count, use_static_shapes, monkeypatch):
    monkeypatch.setattr("ndam_lightning.training.cuda_graphs.StepGraphs", EagerSteps)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    batches = [create_batch(2, seed) for seed in range(3)]
    expected = run_graph_steps(create_module(**settings), batches, 0)
    use_static_shapes()
    # One version of the update for each table, and none for a new batch or rate.
    with torch._dynamo.config.patch(recompile_limit=2, fail_on_recompile_limit_hit=True):
        torch.testing.assert_close(run_graph_steps(create_module(**settings), batches, planned_ngram_count), expected)


@pytest.mark.parametrize("failing_function", ["compute_loss", "update_dense", "update_table"])
def test_failed_compilation_falls_back_to_eager_steps(failing_function, use_static_shapes, monkeypatch):
    def fail_to_compile(graph, inputs):
        raise OSError("no C compiler")

    def compile_function(function, compile=torch.compile, **options):
        return compile(function, backend=fail_to_compile) if function.__name__ == failing_function else function

    use_static_shapes()
    monkeypatch.setattr("ndam_lightning.training.cuda_graphs.StepGraphs", EagerSteps)
    monkeypatch.setattr(torch, "compile", compile_function)
    batches = [create_batch(seed=seed) for seed in range(2)]
    torch.testing.assert_close(*(run_graph_steps(create_module(), batches, count) for count in (math.inf, 0)))


def test_the_sampled_softmax_estimates_z_without_bias():
    module, batch = (
        create_module(**BEST | {"adaptation": Adaptation(), "recipe": SGD.replace(tied=True)}),
        create_batch(),
    )
    weights = get_weights(module)
    exact = 1 / compute_reference_logits(weights, batch.ngrams)[1].softmax(1)[torch.arange(SIZE), batch.ngrams[:, -1]]
    with torch.no_grad():
        for row in range(3):
            alone = batch._replace(mask=torch.eye(SIZE)[row])
            estimates = torch.stack([compute_total_loss(module, alone, step) for step in range(400)])
            assert float(estimates.exp().mean()) == pytest.approx(float(exact[row]), rel=0.05)


def test_folding_keeps_the_in_domain_loss_and_leaves_a_plain_network():
    module, batch = create_module(**BEST), create_batch()
    plain = create_module(output="sampled", noise="damped")
    import_weights(plain.network, export_weights(plain.network) | get_weights(module))
    in_domain = batch._replace(domains=torch.zeros(SIZE, dtype=torch.int64))
    torch.testing.assert_close(compute_total_loss(plain, batch), compute_total_loss(module, in_domain))
    assert not torch.isclose(compute_total_loss(plain, batch), compute_total_loss(module, batch))


def test_candidates_are_each_cues_commonest_words():
    cues, words = torch.randint(9, (2, 60), generator=torch.Generator().manual_seed(0))
    for cue, found in enumerate(find_most_frequent_outputs(cues, words, 10, 5).tolist()):
        counts = Counter(words[cues == cue].tolist())
        expected = sorted(counts, key=lambda word: (-counts[word], word))
        assert found == (expected + [NO_CANDIDATE] * 5)[:5]


@pytest.mark.parametrize("recipe", [SGD.replace(learning_rate=0.1), Recipe(batch_size=SIZE)], ids=["sgd", "adam"])
def test_bfloat16_moves_the_weights_as_float32_does(recipe):
    def compute_updates(precision):
        before, after = (
            get_weights(create_module()),
            train_on_batches(create_module(recipe=recipe), [create_batch()], precision=precision),
        )
        return torch.cat([(after[name] - before[name]).flatten() for name in before])

    assert 0.95 < torch.cosine_similarity(compute_updates("bf16-mixed"), compute_updates("32-true"), 0) < 1


@pytest.mark.parametrize("noise", ["unigram", "uniform"])
def test_every_group_draws_noise_as_often_as_its_distribution_says(noise):
    module = create_module(noise=noise)
    drawn = torch.stack([draw_samples(module, step)["noise"] for step in range(1500)])
    expected = torch.arange(WORDS) + 0.5 if noise == "unigram" else torch.ones(WORDS)
    for group in drawn.unbind(1):
        shares = group.flatten().bincount(minlength=WORDS) / group.numel()
        torch.testing.assert_close(shares, expected / expected.sum(), atol=0.01, rtol=0)


def test_dropout_keeps_each_units_expected_value():
    module = create_module(recipe=ADAM)
    totals = sum(compute_dropout_scales(module, step).mean(0) for step in range(2000))
    torch.testing.assert_close(totals / 2000, torch.ones(12), atol=0.07, rtol=0)
