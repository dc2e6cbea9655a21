"""Plumbing shared by every layer: settings, progress, cores, safe writes and compiled loops."""
