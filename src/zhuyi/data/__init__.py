"""Reading data files into examples, filtering them, and batching their tokens."""
