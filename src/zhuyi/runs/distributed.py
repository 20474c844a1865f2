"""Under `torchrun`, the first process does a command's work, and the others help with its steps."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def distributed_command(command: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """In the other processes it gives None."""

    @functools.wraps(command)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result | None:
        if os.environ.get("WORLD_SIZE", "1") == "1" or not {"RANK", "MASTER_ADDR"} <= os.environ.keys():
            return command(*arguments, **options)
        from zhuyi.runs.worker_process import run_worker
        from zhuyi.runtime.distributed import current_group, join_process_group

        is_inner = current_group().size > 1
        with join_process_group() as group:
            if group.rank:
                run_worker(group)
                return None
            result = command(*arguments, **options)
            if not is_inner:
                group.share(None)
            return result

    return run
