"""The products of each example's hidden layer with a few output vectors chosen for it."""

from typing import Any

import torch
from torch import Tensor

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.kernels import non_allocating_kernel


def compute_indexed_products(hidden: Tensor, vectors: Tensor, indices: Tensor) -> Tensor:
    """`(vectors[indices] * hidden[:, None]).sum(2)` on a CPU, without ever storing the indexed vectors."""
    products: Tensor = _IndexedProducts.apply(hidden.float(), vectors.float(), indices)
    return products


class _IndexedProducts(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, vectors: Tensor, indices: Tensor) -> Tensor:
        context.save_for_backward(hidden, vectors, indices)
        products = torch.empty(indices.shape)
        _multiply_indexed(*_to_arrays(hidden, vectors, indices, products))
        return products

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden, vectors, indices = context.saved_tensors
        results = torch.zeros(hidden.shape), torch.zeros(vectors.shape)
        _accumulate_gradients(*_to_arrays(hidden, vectors, indices, gradients[0], *results))
        return *results, None


def _to_arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@non_allocating_kernel
def _multiply_indexed(hidden: Array, vectors: Array, indices: Array, products: Array) -> None:
    for row in range(len(indices)):
        activations = hidden[row]
        for column in range(indices.shape[1]):
            vector = vectors[indices[row, column]]
            total = activations[0] * vector[0]
            for unit in range(1, len(activations)):
                total += activations[unit] * vector[unit]
            products[row, column] = total


@non_allocating_kernel
def _accumulate_gradients(
    hidden: Array, vectors: Array, indices: Array, gradient: Array, hidden_gradient: Array, vector_gradient: Array
) -> None:
    for row in range(len(indices)):
        activations = hidden[row]
        hidden_total = hidden_gradient[row]
        for column in range(indices.shape[1]):
            scale = gradient[row, column]
            vector = vectors[indices[row, column]]
            total = vector_gradient[indices[row, column]]
            for unit in range(len(activations)):
                hidden_total[unit] += scale * vector[unit]
            for unit in range(len(activations)):
                total[unit] += scale * activations[unit]
