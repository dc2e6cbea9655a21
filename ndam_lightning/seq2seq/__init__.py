"""Fine-tuning of pretrained Hugging Face encoder-decoders."""
