"""The fastest matrix arithmetic that a device supports."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

# Tensor cores need every matrix dimension to be a multiple of 8 half-precision values.
_GPU_ALIGNMENT = 8


def needs_static_shapes(tensor: Tensor) -> bool:
    """Whether to avoid shapes that depend on values. A CPU saves arithmetic with them, but a GPU would stall."""
    return not tensor.is_cpu


@cache
def supports_fast_bfloat16(device_type: str) -> bool:
    """Whether the device has bfloat16 matrix instructions. Emulated bfloat16 is many times slower than float32."""
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    has_instructions = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return bool(has_instructions) and torch.backends.mkldnn.is_available()


@cache
def prefers_onednn_float32() -> bool:
    """Whether oneDNN multiplies float32 faster than torch's default, MKL, which uses no AVX-512 on AMD CPUs."""
    capabilities = torch.cpu.get_capabilities()
    # Only AMD implements SSE4a.
    is_amd_with_avx512 = capabilities.get("avx512_f") and capabilities.get("sse4a")
    return bool(is_amd_with_avx512) and torch.backends.mkldnn.is_available()


def compute_logits(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute `hidden @ weight.T + bias` in float32, without gradients. The product has the dtype of `weight`."""
    if weight.dtype != hidden.dtype:
        return (hidden.to(weight.dtype) @ weight.T) + bias
    if hidden.is_cpu and prefers_onednn_float32():
        return functional.linear(hidden.to_mkldnn(), weight, bias).to_dense()
    return torch.addmm(bias, hidden, weight.T)


def multiply_aligned(inputs: Tensor, weight: Tensor) -> Tensor:
    """Compute `inputs @ weight.T`. Under CUDA autocast, both are zero-padded to sizes that tensor cores accept."""
    if not (inputs.is_cuda and torch.is_autocast_enabled("cuda")):
        return functional.linear(inputs, weight)
    dtype = torch.get_autocast_dtype("cuda")
    output_padding, input_padding = (-size % _GPU_ALIGNMENT for size in weight.shape)
    padded_inputs = functional.pad(inputs.to(dtype), (0, input_padding))
    padded_weight = functional.pad(weight.to(dtype), (0, input_padding, 0, output_padding))
    return functional.linear(padded_inputs, padded_weight)[:, : len(weight)]
