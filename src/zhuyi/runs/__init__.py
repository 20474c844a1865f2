"""`train`, `resume` and `compare`: from options and files to the trainer at work."""
