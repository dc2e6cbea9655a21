"""Beam search over a reordering lattice, and n-best extraction."""
