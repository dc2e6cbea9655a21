# PyTorch's ReduceLROnPlateau, which halves the learning rate after an epoch without a lower dev perplexity.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
factor: 0.5
patience: 0
