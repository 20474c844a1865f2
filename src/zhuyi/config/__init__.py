"""Errors, limits, options and presets. Nothing here imports torch, so `--help` is instant."""
