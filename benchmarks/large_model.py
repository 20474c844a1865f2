"""Peak memory of a large model, for each command, as a share of the size of its weights in float32.

python benchmarks/large_model.py [MODEL] [--only score show]

Without MODEL, it builds one with random weights, of the sizes, the vocabulary and the dtype of Qwen2.5-0.5B.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import read_lines, row, run, split_files, timed, write_lines

import zhuyi

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"vocab_size": 151_936, "hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 24}
HEADS = {"num_attention_heads": 14, "num_key_value_heads": 2}


def build(folder: Path) -> Path:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.LlamaConfig(**SIZES, **HEADS, **ids, tie_word_embeddings=True)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    saved = json.loads((folder / "tokenizer.json").read_bytes())
    saved["model"]["vocab"] |= {f"word{token}": token for token in range(len(tokenizer), config.vocab_size)}
    (folder / "tokenizer.json").write_text(json.dumps(saved), encoding="utf-8")
    return folder


def commands(model: str, work: Path) -> dict[str, list[object]]:
    english = read_lines(split_files("multi30k", "valid", ("de", "en"))[1])
    few, many = write_lines(work / "few.txt", english[:20]), write_lines(work / "many.txt", english[:400])
    uses = {
        "generate": ["generate", model, english[0], "--max-tokens", 20],
        "score": ["score", model, few],
        "show": ["show", model, english[0], "--max-tokens", 20, "-o", work / "trace.html"],
    }
    found = {
        f"{name} {precision}": [*arguments, "--precision", precision]
        for name, arguments in uses.items()
        for precision in ("int8", "bfloat16")
    }
    lora = ["train", "generate", many, "--valid", few, "--base", model, "--lora", 8, "--steps", 2, "-o", work / "tuned"]
    return found | {"train LoRA": lora}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--only", nargs="+", default=[""], help="The rows whose names begin so.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = options.model or str(build(Path(scratch, "model")))
        weights = 4 * zhuyi.load(model).info()["parameters"] / 1e6
        of_torch = timed([sys.executable, "-c", "import torch"]).megabytes
        print(f"The weights take {weights:,.0f} MB in float32, and importing torch takes {of_torch:,.0f} MB.")
        row("Command", "Peak MB beyond torch's", "Share", "Seconds")
        for name, arguments in commands(model, Path(scratch)).items():
            if name.startswith(tuple(options.only)):
                result = run(*arguments)
                peak = result.megabytes - of_torch
                row(name, f"{peak:,.0f}", f"{peak / weights:.2f}", f"{result.seconds:.0f}")


if __name__ == "__main__":
    main()
