"""Small saved models and their table, which spare most tests the compilation of a fit."""

from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent
CURVES, SENSORS, TABLE = (FOLDER / name for name in ("curves.npz", "sensors.npz", "table.csv"))
ROWS = pd.read_csv(TABLE)
X, Y, GROUPS, READINGS = ROWS[["x"]], ROWS["y"], ROWS[["site", "day"]], ROWS[list("abcd")][:20]
