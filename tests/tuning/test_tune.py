"""The optimisers and the loop, on a decoder whose best weights are known."""

import numpy as np
import pytest
import sacrebleu

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.evaluation.bleu import References
from ndam_lightning.tuning import mert
from ndam_lightning.tuning.mert import search_line
from ndam_lightning.tuning.pool import CandidatePool, Candidates
from ndam_lightning.tuning.tune import tune

START = np.array([0.0, 0.0, 1.0, 0.5])
methods = pytest.mark.parametrize("method", ["mira", "mert"])


class Task:
    """Candidates are references with wrong words. Two features on unlike scales count those, one is noise, one flat."""

    def __init__(self, seed, sentences=60, size=10):
        random = np.random.default_rng(seed)
        self.size = size
        self.call_count = 0
        self.lists = []
        words = random.integers(100, size=(sentences, 12)).astype(str)
        self.references = [[" ".join(row) for row in words]]
        for row in words:
            wrong = random.random((80, 12)) < 0.3
            features = np.c_[100 * wrong[:, :6].sum(1), -0.1 * wrong[:, 6:].sum(1), random.normal(size=80), [7] * 80]
            self.lists.append(Candidates([" ".join(np.where(mask, "x", row)) for mask in wrong], features))

    def __call__(self, weights):
        self.call_count += 1
        ranks = [np.argsort(-candidates.features @ weights, kind="stable")[: self.size] for candidates in self.lists]
        return [
            Candidates([candidates.texts[index] for index in rank], candidates.features[rank])
            for candidates, rank in zip(self.lists, ranks, strict=True)
        ]

    def compute_bleu(self, weights):
        return sacrebleu.corpus_bleu([candidates.texts[0] for candidates in self(weights)], self.references).score


@methods
def test_tuned_weights_generalize_to_test_text(method):
    dev, test = Task(0), Task(1)
    tuned = tune(dev, dev.references, START, method=method, iterations=6)
    assert dev.call_count <= 7
    assert (tuned.start_bleu, tuned.bleu) == pytest.approx((dev.compute_bleu(START), dev.compute_bleu(tuned.weights)))
    assert (
        test.compute_bleu(tuned.weights)
        > test.compute_bleu(np.array([-0.01, 10, 0, 0])) - 2
        > test.compute_bleu(START) + 30
    )
    assert tuned.weights[3] == START[3]
    assert abs(tuned.weights).sum() == pytest.approx(abs(START).sum())


@methods
def test_a_seed_fixes_the_weights_on_any_number_of_threads(method, monkeypatch):
    task, results = Task(2, sentences=20), []
    for threads, seed in ("1", 1), ("3", 1), ("1", 2):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(tune(task, task.references, START, method=method, iterations=2, seed=seed).weights.tolist())
    assert results[0] == results[1] != results[2]


@methods
def test_result_is_never_worse_than_start(method):
    task = Task(3, sentences=20)

    def decode_well_only_at_start(weights):
        return task(weights) if (weights == START).all() else [Candidates(["x"], np.zeros((1, 4)))] * 20

    tuned = tune(decode_well_only_at_start, task.references, START, method=method)
    assert (tuned.weights.tolist(), tuned.bleu) == (START.tolist(), tuned.start_bleu)


@methods
def test_single_candidate_lists_and_zero_start(method):
    lists = [Candidates(["a b c d"], np.ones((1, 2))), Candidates([], np.empty((0, 2)))]
    assert tune(lambda _: lists, [["a b c d", ""]], [1, 2], method=method).weights.tolist() == [1, 2]
    task = Task(4, sentences=20)
    tuned = tune(task, task.references, np.zeros(4), method=method, iterations=3)
    assert tuned.bleu > tuned.start_bleu + 20


@pytest.mark.parametrize("seed", range(5))
def test_no_point_on_the_line_beats_the_line_search(seed):
    task = Task(seed, sentences=8)
    pool = CandidatePool(References(task.references, False, True), 4)
    pool.add(task.lists)
    pool.add(task(START))
    assert len(pool) == 8 * 80
    lists, _ = pool.standardize_features()
    weights, direction = np.random.default_rng(seed).normal(size=(2, 4))
    step, best = search_line(lists, weights, direction)
    assert lists.compute_bleu(weights + step * direction) == pytest.approx(best)
    assert max(lists.compute_bleu(weights + other * direction) for other in np.linspace(-2, 2, 999)) <= best + 1e-9


@pytest.mark.parametrize("options", [{"method": "pro"}, {"runs": 0}, {"iterations": -1}, {"seed": -1}])
def test_bad_settings(options):
    with pytest.raises(ConfigError):
        tune(None, [["a"]], START, **options)


@pytest.mark.parametrize("features", [[], [[[1.0]]], [[[np.nan] * 4]]])
def test_bad_candidates(features):
    with pytest.raises(InputError):
        tune(lambda _: [Candidates(["a"], np.array(candidates)) for candidates in features], [["a"]], START)


def tune_added_feature(seed):
    """Tune eight noisy estimates of the error count with MERT, add a ninth, and return its weight after retuning."""
    task = Task(seed, sentences=150, size=80)
    random = np.random.default_rng(seed)
    error_counts = [np.array([text.count("x") for text in candidates.texts]) for candidates in task.lists]
    features = [random.normal(-counts[:, None], 4, (len(counts), 9)) for counts in error_counts]
    weights = np.r_[np.ones(8), 0]
    for mask in weights.copy(), np.ones(9):
        task.lists = [Candidates(old.texts, new * mask) for old, new in zip(task.lists, features, strict=True)]
        weights = tune(task, task.references, weights, method="mert", runs=1, seed=seed).weights
    return weights[-1] / abs(weights).sum()


def test_mert_restarts_move_an_added_feature_away_from_zero(monkeypatch):
    assert min(map(tune_added_feature, range(4))) > 0.05
    monkeypatch.setattr(mert, "RESTARTS", 0)
    assert min(map(tune_added_feature, range(4))) < 0.01


def test_mira_keeps_masked_weights_non_negative():
    task = Task(5, sentences=20)
    assert tune(task, task.references, START, iterations=2).weights[0] < 0
    tuned = tune(task, task.references, START, iterations=2, non_negative=np.array([True, True, False, False]))
    assert tuned.weights[:2].min() >= 0
    assert tuned.bleu > tuned.start_bleu + 10
