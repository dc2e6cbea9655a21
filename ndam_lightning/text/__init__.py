"""Reading text files, tokenizing their lines, and restoring tokens to finished text."""
