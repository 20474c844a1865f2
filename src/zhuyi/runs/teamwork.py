"""Under `torchrun`, the first process does a command's work, and the others help with its steps."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def teamwork(command: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """In the other processes it gives None."""

    @functools.wraps(command)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result | None:
        if os.environ.get("WORLD_SIZE", "1") == "1" or not {"RANK", "MASTER_ADDR"} <= os.environ.keys():
            return command(*arguments, **options)
        from zhuyi.runs.following import follow
        from zhuyi.runtime.team import current_team, joined

        is_inner = current_team().size > 1
        with joined() as team:
            if team.rank:
                follow(team)
                return None
            result = command(*arguments, **options)
            if not is_inner:
                team.share(None)
            return result

    return run
