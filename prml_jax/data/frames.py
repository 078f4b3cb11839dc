"""Answers as data frames."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float


def like(X: Any, values: np.ndarray) -> Any:
    """`values` under X's index and columns, if X is a pandas frame."""
    return (
        pd.DataFrame(values, X.index, X.columns, copy=False)
        if isinstance(X, pd.DataFrame)
        else values
    )


def diagnosis(X: Any, values: Float[np.ndarray, "N 4"], names: list[str] | None) -> pd.DataFrame:
    """T², Q, the p-value and the worst column, by its name if it has one."""
    index = X.index if isinstance(X, pd.DataFrame) else None
    frame, worst = pd.DataFrame(values[:, :3], index, ["t2", "q", "p_value"]), values[:, 3]
    if names is None:
        return frame.assign(worst_column=pd.array(worst, "Int64"))
    codes = np.nan_to_num(worst, nan=-1).astype(int)
    return frame.assign(worst_column=np.array([*names, None], object)[codes])
