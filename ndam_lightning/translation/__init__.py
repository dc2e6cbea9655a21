"""An n-code translator: tuples, reordering rules, beam search with neural features, and its system directory."""
