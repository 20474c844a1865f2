"""A loaded model, and generation with it."""
