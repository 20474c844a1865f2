"""The trainer, with its optimiser, schedule and budget."""
