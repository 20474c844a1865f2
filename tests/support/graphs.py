"""A CUDA graph's behaviour on a CPU: operations are recorded, and replayed on the same memory with no Python run."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Each of these waits for a GPU or copies to it, which a capture forbids.
FORBIDDEN = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "equal", "lift_fresh"}


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert operation.__name__.partition(".")[0] not in FORBIDDEN, operation
        results = operation(*arguments, **options or {})
        self.calls.append((operation, *tree_map_only(torch.Tensor, torch.detach, (arguments, options or {}, results))))
        return results

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        if self.replays == 1:  # Unlike a capture, recording has run the function already.
            return
        for operation, arguments, options, recorded in self.calls:
            for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*arguments, **options)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def record(function):
    with Recording() as recording:
        function()
    return recording.replay
