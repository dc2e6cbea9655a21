from functools import partial

import torch
from hypothesis import given
from hypothesis import strategies as st

from ndam_lightning.models.projection import project_distinct


@given(st.integers(1, 70), st.integers(1, 5), st.integers(1, 30), st.sampled_from([0, 0.05, 1]), st.integers(0, 99))
def test_values_and_gradients_equal_the_plain_product(batch, positions, words, active, seed):
    torch.manual_seed(seed)
    context = torch.randint(words, (batch, positions))
    embeddings, weight = torch.randn(words, 4, requires_grad=True), torch.randn(positions, 33, 4, requires_grad=True)
    # A small share of active units takes the sparse backward pass.
    upstream = torch.randn(batch, 33) * (torch.rand(batch, 33) < active)

    def compute_results(output):
        return output, *(part.to_dense() for part in torch.autograd.grad(output, [embeddings, weight], upstream))

    plain = torch.nn.functional.linear(embeddings[context].flatten(1), torch.cat(list(weight), 1))
    tuned = project_distinct(context, partial(torch.nn.functional.embedding, weight=embeddings, sparse=True), weight)
    torch.testing.assert_close(compute_results(tuned), compute_results(plain), atol=1e-4, rtol=1e-4)


@given(st.integers(1, 70), st.integers(1, 5), st.integers(1, 90), st.integers(0, 99))
def test_bfloat16_matches_float32_and_rounds_row_counts(batch, positions, words, seed):
    torch.manual_seed(seed)
    context, upstream = torch.randint(words, (batch, positions)), torch.randn(batch, 33)
    embeddings, weight = torch.randn(words, 4, requires_grad=True), torch.randn(positions, 33, 4, requires_grad=True)
    results = []
    for enabled in False, True:
        with torch.autocast("cpu", torch.bfloat16, enabled):
            output = project_distinct(
                context, partial(torch.nn.functional.embedding, weight=embeddings, sparse=True), weight
            )
        gradients = torch.autograd.grad(output, [embeddings, weight], upstream)
        results.append([output.float(), *(gradient.to_dense() for gradient in gradients)])
    assert gradients[0]._nnz() % 32 == 0
    for expected, actual in zip(*results, strict=True):
        assert (actual - expected).norm() <= 0.02 * expected.norm()
