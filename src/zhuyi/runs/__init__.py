"""The commands that train models: `train`, `resume` and `compare`. Start reading at `train.train`.

Only `planning`, `from_scratch`, `finetune`, `fit`, `resumed_data`, `worker_process` and the scoring of a comparison
import torch. The commands import those late, so that the data is prepared while torch is still loading.
"""
