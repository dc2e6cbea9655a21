"""Feature weights that raise BLEU, for the built-in translator and for Moses' n-best lists."""
