"""Training several architectures on the same data, and comparing their scores."""
