"""Predict prices from a table in a pandas DataFrame, with early stopping and a metric.

    python examples/table.py

The table is made up here, so the noise in its prices, and with it the least error, is known.
"""

import argparse

import numpy as np
import pandas as pd

import minigrad as mg
from minigrad import nn, optim

NOISE = 10.0  # the standard deviation of a price, given all else
PER_SQUARE_METRE = {"centre": 4.0, "suburb": 2.5, "village": 1.5}


def make_table(rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "area": rng.uniform(30, 150, rows),
            "age": rng.integers(0, 80, rows),
            "garden": rng.random(rows) < 0.4,
            "district": rng.choice(list(PER_SQUARE_METRE), rows),
        }
    )
    worth = table.area * table.district.map(PER_SQUARE_METRE) * (0.6 + 0.4 * 0.97**table.age)
    return table.assign(price=worth + 25 * table.garden + rng.normal(0, NOISE, rows))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="less patience")
    patience = 3 if parser.parse_args(argv).quick else 10

    table = pd.get_dummies(make_table(1500)).astype("float32")  # a column for each district
    parts = table[:1000], table[1000:1250], table[1250:]
    mean, spread = parts[0].mean(), parts[0].std()  # of the training rows alone
    scaled = [(part - mean) / spread for part in parts]
    train, validation, test = [(part.drop(columns="price"), part[["price"]]) for part in scaled]

    mg.manual_seed(0)
    model = nn.Sequential(nn.Linear(train[0].shape[1], 64), nn.GELU(), nn.Linear(64, 1))
    loss_fn, optimizer = nn.MSELoss(), optim.Adam(model.parameters(), lr=0.01)
    metrics = {"mae": lambda output, target: abs(output - target).mean() * spread.price}
    mg.fit(model, train, loss_fn, optimizer, 200, validation, metrics=metrics, patience=patience)

    predicted = mg.predict(model, test[0])[:, 0] * spread.price + mean.price
    print(parts[2][["area", "age", "price"]].assign(predicted=predicted).head().round())
    error = mg.evaluate(model, test, loss_fn, metrics=metrics)["mae"]
    print(f"Mean absolute error on the test rows: {error:.1f}")
    print(f"The noise alone gives about {NOISE * np.sqrt(2 / np.pi):.1f}")


if __name__ == "__main__":
    main()
