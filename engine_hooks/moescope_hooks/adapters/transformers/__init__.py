"""Hugging Face transformers. Models are recognised by shape, so the library is never imported."""
