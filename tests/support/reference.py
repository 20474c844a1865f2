"""The public surface, read from the code. Run this to write commands.md, and to add what is new to public.txt."""

import inspect
import re
from collections import defaultdict

import zhuyi
import zhuyi.attention
from tests.support import ROOT
from zhuyi.cli import commands
from zhuyi.config.finetune import FinetuneConfig
from zhuyi.config.serve_options import ServeOptions, ServerLimits
from zhuyi.config.settings import Settings
from zhuyi.config.tasks import TASKS
from zhuyi.inference.flags import FLAGS
from zhuyi.server.app import build_app
from zhuyi.server.service import Service

PAGE, PUBLIC = ROOT / "docs" / "reference" / "commands.md", ROOT / "tests" / "public.txt"
_INTRODUCTION = """# Commands

`zhuyi COMMAND --help` says the same. MODEL is a zhuyi folder, a Hugging Face folder or a name on the Hub.
An option marked with … may be repeated, so `--valid=valid.{de,en}` works in a shell. Of any other, only the last
counts, with a warning. [In Python](python.md), `--target-lang` is `target_lang=`.

Results go to standard output and all else to standard error. The exit status is 0 when done, 2 for wrong input or
options, 130 when interrupted and 1 otherwise.

| Variable | Effect |
| --- | --- |
| `OMP_NUM_THREADS` | The most cores to use |
| `HF_ENDPOINT`, `HF_HOME`, `HF_TOKEN` | [Downloads](../how-to/pretrained-models.md#downloads): mirror, cache, token |
| `ZHUYI_CACHE` | The [private cache](saved-files.md#the-cache) of training data |
| `TMPDIR` | Where [a large corpus](../how-to/speed.md#corpora-larger-than-memory) keeps its text while it is read |
| `ZHUYI_API_KEY` | The [server's](../how-to/serving.md) key |
"""


def _commands():
    return commands().commands


def _options(command):
    return [it for it in command.params if it.param_type_name == "option"]


def _row(option):
    takes = "" if option.is_flag else f" {option.metavar}{' …' * option.multiple}"
    names = ", ".join([*option.opts, *option.secondary_opts])
    meaning = re.sub(r" +\[default: (.*)\]", r" The default is `\1`.", option.help)
    return f"`{names}{takes}`".replace("|", r"\|"), meaning


def commands_page():
    """An option that several commands have with one meaning stands once."""
    users = defaultdict(list)
    for name, command in _commands().items():
        for option in _options(command):
            users[_row(option)].append(name)
    lines = [_INTRODUCTION]
    for name, command in _commands().items():
        arguments = [it.metavar for it in command.params if it.param_type_name == "argument"]
        summary = " ".join(inspect.cleandoc(command.help).partition("\b")[0].split())
        rows = [_row(option) for option in _options(command)]
        own = [f"| {flag} | {meaning} |" for flag, meaning in rows if users[flag, meaning] == [name]]
        shared = [re.search("--[a-z-]+", row[0])[0] for row in rows if users[row] != [name]]
        lines += [f"## {name}\n", f"`{' '.join(['zhuyi', name, *arguments])}`: {summary}\n"]
        lines += ["| Option | Effect |", "| --- | --- |", *own, ""] if own else []
        lines += [f"[Shared options](#shared-options): {', '.join(f'`{it}`' for it in shared)}.\n"] if shared else []
    lines += ["## Shared options\n", "| Option | Effect | Of |", "| --- | --- | --- |"]
    for (flag, meaning), names in sorted(users.items(), key=lambda item: re.search("--.*", item[0][0])[0]):
        alike = sum(re.search("--[a-z-]+", other)[0] == re.search("--[a-z-]+", flag)[0] for other, _ in users) > 1
        lines += [f"| {flag} | {meaning} | {', '.join(names) if alike else ''} |"] if names[1:] else []
    return "\n".join(lines) + "\n"


def _parameters(function):
    """One that may be given by its place keeps that."""
    for place, it in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        stars = {it.VAR_POSITIONAL: "*", it.VAR_KEYWORD: "**"}.get(it.kind, "")
        default = "" if it.default is it.empty else f"={it.default!r}".replace(" ", "")
        yield f"{place}:" * (it.kind is it.POSITIONAL_OR_KEYWORD) + stars + it.name + default


def _python():
    for module in (zhuyi, zhuyi.attention):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            is_called = callable(value) and (module is zhuyi.attention or not inspect.isclass(value))
            yield name, _parameters(value) if is_called else ()
            for key in vars(value) if inspect.isclass(value) else ():
                if not key.startswith("_") and key != "extra_repr":
                    member = getattr(value, key)
                    yield f"{name}.{key}", _parameters(member) if callable(member) else ()


def _routes():
    description = build_app(Service({}, ServeOptions.parse({}), None), True).openapi()
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            body = description["components"]["schemas"][body["$ref"].rpartition("/")[2]] if "$ref" in body else body
            yield f"{method.upper()} {path}", body.get("properties", ())


def public_names():
    """Pairs of a thing and one of its parts, or "" for the thing itself. Python's `**options` are the flags."""
    things = dict([*_python(), *_routes()])
    for name, command in _commands().items():
        things[f"zhuyi {name}"] = [flag for it in _options(command) for flag in (*it.opts, *it.secondary_opts)]
    things |= {"--set": [*Settings.model_fields, *FinetuneConfig.model_fields], "--limit": ServerLimits.model_fields}
    things |= {"flags": FLAGS} | {f"--arch for {task}": spec.presets for task, spec in TASKS.items() if spec.presets}
    return {(thing, part) for thing, parts in things.items() for part in ("", *parts)}


def listed_names():
    lines = (line.split(" | ") for line in PUBLIC.read_text(encoding="utf-8").splitlines()[1:])
    return {(thing, part) for thing, *parts in lines for part in ("", *"".join(parts).split())}


if __name__ == "__main__":
    PAGE.write_text(commands_page(), encoding="utf-8")
    parts = defaultdict(list)
    for thing, part in sorted(public_names() | listed_names()):
        parts[thing] += [part] * bool(part)
    lines = [f"{thing} | {' '.join(own)}" if own else thing for thing, own in parts.items()]
    heading = "What programs may rely on. Nothing is ever taken out; reference.py adds what is new."
    PUBLIC.write_text("\n".join([heading, *lines, ""]), encoding="utf-8")
