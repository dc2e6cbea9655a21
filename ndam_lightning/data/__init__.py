"""Aligned corpora, n-gram windows and shuffled batches. Nothing here depends on Lightning."""
