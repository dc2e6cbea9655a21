# PyTorch's AdamW for all parameters. It updates whole embedding tables, so it is slower than the default.
_target_: torch.optim.AdamW
lr: 0.002
weight_decay: 0.01
