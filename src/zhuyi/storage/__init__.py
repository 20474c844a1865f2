"""Files on disk: the model folder, checkpoints, the cache of training data, and output files."""
