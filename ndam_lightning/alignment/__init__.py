"""Word links, the aligner that computes them, and the affiliation of target words."""
