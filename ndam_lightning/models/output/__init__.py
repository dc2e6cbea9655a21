"""Output layers: from a hidden vector to the probability of a word."""
