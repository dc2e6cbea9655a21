"""Corpus discovery and download, held-out splits, leak removal, token ids on disk, and vocabularies."""
