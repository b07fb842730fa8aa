"""Quantization-aware training of a model in place."""
