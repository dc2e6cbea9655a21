"""Kneser-Ney n-gram models: estimation, ARPA files, queries and interpolation."""
