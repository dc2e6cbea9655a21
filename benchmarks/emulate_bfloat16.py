"""`ndam train` on the bfloat16 path, on a CPU without bfloat16 instructions, to check its numerics.

Those instructions multiply bfloat16 values and accumulate in float32. This script does the same with float32 products
of rounded values, which is much faster than torch's fallback. It says nothing about speed.
"""

import sys

import torch

from ndam_lightning.cli.main import main
from ndam_lightning.models.output import softmax


def emulate_product(function):
    def multiply(*arguments, out=None):
        tensors = [argument for argument in arguments if torch.is_tensor(argument)]
        if not torch.is_autocast_enabled("cpu") and tensors[-1].dtype != torch.bfloat16:
            return function(*arguments) if out is None else function(*arguments, out=out)
        rounded = [argument.bfloat16().float() if torch.is_tensor(argument) else argument for argument in arguments]
        with torch.autocast("cpu", enabled=False):
            product = function(*rounded).bfloat16()
        return product if out is None else out.copy_(product)

    return multiply


if __name__ == "__main__":
    torch.cpu.get_capabilities = lambda: {"avx512_bf16": True}
    torch.mm = emulate_product(torch.mm)
    torch.einsum = emulate_product(torch.einsum)
    softmax.compute_logits = lambda hidden, weight, bias: torch.mm(hidden, weight.T) + bias
    main(["train", *sys.argv[1:]])
