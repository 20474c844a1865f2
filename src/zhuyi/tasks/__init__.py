"""What zhuyi does with models: for each task its examples, its loss, its prediction and its metrics."""
