"""`trtscatter.initial_state`."""

import numpy as np

from trtscatter.ir import carried_state
from trtscatter.ir.loading import ModelLike, load


def initial_state(model: ModelLike) -> dict[str, np.ndarray]:
    """The first value of each input that `export` made of a tensor that the module changes, by input name."""
    return carried_state.initial_values(carried_state.recorded(load(model).model))
