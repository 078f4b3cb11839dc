"""Make the files of format 1 that the tests open: python tests/saved/make.py

Once a release has written a format, its files stay as they are: they stand for the users' files.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from prml_jax import PPCA, RVR, fit_many, save

HERE = Path(__file__).parent
SENSORS = ["a", "b", "c", "d"]


def table():
    """Five curves of 20 rows, each noisier than the last, then a group too small to fit."""
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(6), [20] * 5 + [1])
    x = random.uniform(0, 6, len(group))
    y = np.sin(x + group) + 0.03 * 2.0**group * random.normal(size=len(x))
    sensors = random.normal(size=(len(x), 2)) @ random.normal(size=(2, 4))
    sensors += 0.1 * random.normal(size=sensors.shape)
    sensors[::4, 1] = np.nan
    site = np.array(["north", "south"])[group % 2]
    columns = {"site": site, "day": group // 2 + 1, "x": x, "y": y}
    return pd.DataFrame(columns | dict(zip(SENSORS, sensors.T, strict=True))).round(3)


def main():
    rows = table()
    rows.to_csv(HERE / "table.csv", index=False)
    X, groups, first = rows[["x"]], rows[["site", "day"]], rows[SENSORS][:20]
    with warnings.catch_warnings(action="ignore"):
        curves = fit_many(RVR(), X, rows["y"], groups)
    sensors = PPCA(2).fit(first)
    save(curves, HERE / "curves.npz")
    save(sensors, HERE / "sensors.npz")
    answers = {
        "predict": np.array(curves.predict(X, groups, return_std=True))[:, :-1:10].tolist(),
        "interval": np.array(curves.predict_interval(X, groups))[:, :-1:10].tolist(),
        "impute": sensors.impute(first)[::4, 1].tolist(),
    }
    (HERE / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
