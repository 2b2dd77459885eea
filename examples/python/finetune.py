"""Fine-tunes a pretrained text encoder from Hugging Face to tell Python from Rust, a line at a time.

The lines are those of this repository. It needs `transformers`, and downloads the model once.
"""

import argparse
import random
import time
from pathlib import Path

import graphc
import torch
import transformers
from torch import Tensor

ROOT = Path(__file__).parents[2]
SOURCES = [(ROOT / "python" / "graphc", "*.py"), (ROOT / "src", "*.rs")]
#: Every batch has one shape, so that the step is compiled once.
BATCH, LENGTH = 16, 32
HELD_OUT = 16 * BATCH


def labelled_lines() -> list[tuple[str, int]]:
    """As many distinct lines of each language."""
    found = [
        sorted({line.strip() for file in folder.rglob(pattern) for line in file.read_text("utf-8").splitlines()})
        for folder, pattern in SOURCES
    ]
    found = [[line for line in lines if len(line) > 20] for lines in found]
    count = min(map(len, found))
    labelled = [(line, label) for label, lines in enumerate(found) for line in random.sample(lines, count)]
    return random.sample(labelled, len(labelled))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--out", type=Path, help="a folder to save the model in")
    options = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=2)
    opt = torch.optim.AdamW(model.parameters(), lr=1e-4)
    schedule = transformers.get_linear_schedule_with_warmup(opt, options.steps // 10, options.steps)

    lines, labels = zip(*labelled_lines())
    data = dict(tokenizer(list(lines), padding="max_length", max_length=LENGTH, truncation=True, return_tensors="pt"))
    data["labels"] = torch.tensor(labels)

    @graphc.compile
    def step(batch: dict[str, Tensor]) -> float:
        opt.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        opt.step()
        return loss.item()

    def accuracy() -> float:
        """Eager code, on the very tensors that the compiled step trains."""
        held_out = {name: column[:HELD_OUT] for name, column in data.items()}
        with torch.no_grad():
            guesses = model.eval()(**held_out).logits.argmax(1)
        model.train()
        return (guesses == held_out["labels"]).float().mean().item()

    print(f"held-out accuracy {accuracy():.1%}")
    start = time.perf_counter()
    for count in range(1, options.steps + 1):
        rows = torch.randint(HELD_OUT, len(labels), (BATCH,))
        loss = step({name: column[rows] for name, column in data.items()})
        schedule.step()
        if count % 20 == 0:
            print(f"step {count:4}  loss {loss:.3f}  {time.perf_counter() - start:.1f} s")
    print(f"held-out accuracy {accuracy():.1%}")
    if options.out:
        model.save_pretrained(options.out)


if __name__ == "__main__":
    main()
