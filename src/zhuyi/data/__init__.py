"""Files, tokenizers and batches."""
