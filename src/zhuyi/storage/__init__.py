"""The model folder and its checkpoint."""
