"""Hugging Face models. A module imports `transformers` only once such a model needs it."""
