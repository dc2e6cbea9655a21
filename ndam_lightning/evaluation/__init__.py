"""BLEU statistics, significance tests and corpus statistics."""
