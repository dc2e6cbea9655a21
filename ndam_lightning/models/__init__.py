"""Context encoders, output layers, scoring and model files."""
