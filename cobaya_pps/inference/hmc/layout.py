"""How the chains of one process share its file: in turn, each writes a block of rows."""

import numpy as np

from cobaya_pps.arrays import Array

CHAINS = 64
"""In each process. With fewer, a step would be mostly the cost of Python's calls."""
BLOCK = 4
"""Rows. A program that takes the file for one chain then sees how they are correlated."""


def chain_of(rows: Array) -> Array:
    """The chain that wrote each of these rows."""
    return rows // BLOCK % CHAINS


def separate(table: Array) -> list[Array]:
    """The rows of each chain that has written any."""
    owners = chain_of(np.arange(len(table)))
    return [table[owners == chain] for chain in np.unique(owners)]
