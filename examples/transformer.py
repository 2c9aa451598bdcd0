"""A character-level transformer: it learns to guess a text's next character, and then writes.

The default text is the start of Newton's Opticks; texts/README.md names its source.
"""

import argparse
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

CONTEXT = 48  # how many characters the model sees
BATCH = 16


class Block(nn.Module):
    """Each position gathers from those before it, and then thinks on its own."""

    def __init__(self, width, heads):
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        h = self.attention_norm(x)
        x = x + self.attention(h, h, h, need_weights=False, is_causal=True)[0]
        return x + self.mlp(self.mlp_norm(x))


class Transformer(nn.Module):
    def __init__(self, symbols, width=96, heads=4, depth=2):
        super().__init__()
        self.characters = nn.Embedding(symbols, width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, symbols)
        for table in (self.characters, self.positions):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, codes):  # (N, T) -> (N, T, symbols)
        x = self.characters(codes) + self.positions(mg.arange(codes.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def loss_at(model, codes, starts):
    """The loss of guessing each next character, in the passages that begin at `starts`."""
    passages = codes[starts[:, None] + np.arange(CONTEXT + 1)]
    return F.cross_entropy(model(passages[:, :-1]).flatten(0, 1), passages[:, 1:].ravel())


def train(model, codes, held_out, steps, rng):
    optimizer = optim.AdamW(model.parameters(), lr=4e-3, weight_decay=0.1)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    held_out_starts = np.linspace(0, len(held_out) - CONTEXT - 1, 4 * BATCH, dtype=int)

    @mg.jit
    def improve(codes, starts):
        loss = loss_at(model, codes, starts)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    for step in range(1, steps + 1):
        loss = improve(codes, rng.integers(len(codes) - CONTEXT, size=BATCH))
        schedule.step()
        if step in (1, steps) or step % 200 == 0:
            with mg.no_grad():
                unseen = loss_at(model, held_out, held_out_starts)
            print(f"step {step:5}  loss {loss:.3f}  held-out loss {unseen:.3f}", flush=True)


@mg.no_grad()
def write(model, prompt, length, rng, temperature=0.7):
    codes = list(prompt)
    for _ in range(length):
        logits = model(np.array([codes[-CONTEXT:]]))[0, -1].astype("float64")
        codes.append(rng.choice(len(logits), p=mg.softmax(logits / temperature).numpy()))
    return codes


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / "texts" / "opticks.txt"
    parser.add_argument("--text", metavar="FILE", type=Path, default=default, help="in UTF-8")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--quick", action="store_true", help="a few steps of a tiny model")
    args = parser.parse_args(argv)
    try:
        text = args.text.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.text}: {error}")
    if len(text) < 20 * CONTEXT:
        parser.error(f"{args.text} has {len(text)} characters; at least {20 * CONTEXT} are needed")

    mg.manual_seed(0)
    rng = np.random.default_rng(0)
    alphabet = sorted(set(text))
    codes = np.searchsorted(alphabet, list(text))
    known, held_out = np.split(codes, [len(codes) * 9 // 10])
    model = Transformer(len(alphabet), 16, 2, 1) if args.quick else Transformer(len(alphabet))
    print(f"{len(text):,} characters, {sum(p.size for p in model.parameters()):,} parameters")
    train(model, known, held_out, 20 if args.quick else args.steps, rng)
    written = write(model, held_out[:CONTEXT], 20 if args.quick else 400, rng)
    print("".join(alphabet[code] for code in written))


if __name__ == "__main__":
    main()
