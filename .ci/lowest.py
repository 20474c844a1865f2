"""Print each dependency at its lower bound, for pip. Those that constraints.txt pins are left out."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_TOOLS = ("dev", "all")  # Extras that no user needs.


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def lowest(requirement: str) -> str:
    bound = re.search(r">=\s*([\w.]+)", requirement)
    if bound is None:
        raise SystemExit(f"{requirement} has no lower bound in pyproject.toml.")
    return f"{name_of(requirement)}=={bound[1]}"


if __name__ == "__main__":
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [it for name, extra in project["optional-dependencies"].items() if name not in _TOOLS for it in extra]
    pinned = {name_of(line) for line in (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()}
    for requirement in project["dependencies"] + extras:
        if name_of(requirement) not in pinned:
            print(lowest(requirement))
