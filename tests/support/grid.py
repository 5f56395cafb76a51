"""The usual run takes a share of each wide grid of cases, and TRTSCATTER_FULL_GRID=1 takes it whole."""

import os

IS_FULL_GRID = bool(os.environ.get("TRTSCATTER_FULL_GRID"))


def by_grid(usual, full):
    return full if IS_FULL_GRID else usual


def one_in_turn(variants, turn):
    """Return the variant for this turn. Each round starts one further on, since cases have periods too."""
    return variants[(turn + turn // len(variants)) % len(variants)]
