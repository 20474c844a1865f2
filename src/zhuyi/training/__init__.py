"""The training loop, with its optimizers, learning rate schedule, checkpoints and data parallelism."""
