"""Reading checkpoints in the Hugging Face layout: their config, tokenizer, generation settings and weights."""
