"""What zhuyi does with models: for each task its prediction and its metrics."""
