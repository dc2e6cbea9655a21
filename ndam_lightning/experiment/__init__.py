"""From a config to a finished run directory. No other package imports Hydra or W&B."""
