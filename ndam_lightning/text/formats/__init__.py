"""Readers for each file format. `text.lines.read_blocks` is the entry point to all of them."""
