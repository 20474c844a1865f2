"""Options, settings, presets and the rules that size a run. Nothing here imports torch, so `--help` is instant."""
