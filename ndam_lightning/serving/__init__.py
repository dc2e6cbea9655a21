"""Translation with a pretrained or fine-tuned encoder-decoder, and reranking with in-domain features."""
