"""A little data for each task, in the words that the tiny checkpoints know, and a quick way to train on it."""

import itertools
import json

from tests.support import write

NAMES, PLACES = ["Tom", "Jerry", "Mary"], ["the park", "New York"]
FACTS = list(itertools.product(NAMES, ["came", "sat", "runs", "jumps"], PLACES))
SENTENCES = [f"{name} {verb} in {place}." for name, verb, place in FACTS]


def jsonl(name, records):
    return write(name, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def _tagged(name, verb, place):
    tags = ["B-PER", "O", "O", "B-LOC", "I-LOC", "O"]
    return "".join(f"{word}\t{tag}\n" for word, tag in zip([name, verb, "in", *place.split(), "."], tags, strict=True))


def data_for(task):
    """A file in the working folder."""
    if task in ("generate", "fill"):
        return write("text.txt", "\n".join(SENTENCES))
    if task == "tag":
        return write("tags.conll", "\n".join(itertools.starmap(_tagged, FACTS)))

    def record(text, name, place):
        return {
            "translate": {"en": text, "de": f"Der {name} läuft."},
            "summarize": {"document": f"A dog runs. {text}", "summary": name},
            "chat": {"turns": ["Who came?", name, text, place]},
            "classify": {"text": text, "label": "城里" if place == "New York" else "out of town"},
            "answer": {
                "question": "Who came?",
                "context": f"A dog runs. {text}",
                "answers": [{"text": name, "answer_start": 12}],
            },
        }[task]

    return jsonl(
        "data.jsonl", (record(text, name, place) for text, (name, _, place) in zip(SENTENCES, FACTS, strict=True))
    )
