"""Estimation of a system's tables from aligned text: tuples, units, reordering rules and transliterations."""
