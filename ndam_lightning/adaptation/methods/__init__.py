"""One module for each adaptation method."""
