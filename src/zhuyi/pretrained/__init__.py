"""Checkpoints in the Hugging Face layout. A family is data: nothing outside this package knows its name."""
