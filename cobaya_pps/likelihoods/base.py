"""What every CMB likelihood offers. See `cobaya_pps.arrays` for the layout of ``dl``."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cobaya_pps.arrays import Array


@dataclass(frozen=True)
class Measurement:
    """One measured spectrum, multipole by multipole, with its variance under a model."""

    spectrum: int
    ell: Array
    data: Array
    variance: Array


class CmbLikelihood(ABC):
    """A likelihood of the CMB spectra. ``dl`` may run beyond `lmax`."""

    lmax: int

    @abstractmethod
    def chi2(self, dl: Array) -> Array:
        """-2 ln L up to a constant, for each model in the batch; infinite where it is invalid."""

    @abstractmethod
    def gradient(self, dl: Array) -> Array:
        """The derivative of `chi2`, shaped like `dl`."""

    @abstractmethod
    def curvature(self, dl: Array, changes: Array) -> Array:
        """The Fisher matrix F at the one model `dl`, applied to a batch of `changes` to it.

        Near a good fit a change c adds c'Fc to `chi2`.
        """

    @abstractmethod
    def measurements(self, dl: Array) -> list[Measurement]:
        """The data, with diagonal errors under the one model `dl`."""


class Joint(CmbLikelihood):
    """The product of independent likelihoods."""

    def __init__(self, parts: Sequence[CmbLikelihood]) -> None:
        self.parts = list(parts)
        self.lmax = max(part.lmax for part in parts)

    def chi2(self, dl: Array) -> Array:
        total: Any = 0.0
        for part in self.parts:
            total = total + part.chi2(dl)
        return total

    def gradient(self, dl: Array) -> Array:
        return np.sum([part.gradient(dl) for part in self.parts], axis=0)

    def curvature(self, dl: Array, changes: Array) -> Array:
        total = self.parts[0].curvature(dl, changes)
        for part in self.parts[1:]:
            total += part.curvature(dl, changes)
        return total

    def measurements(self, dl: Array) -> list[Measurement]:
        return [found for part in self.parts for found in part.measurements(dl)]


def as_index(ell: Array) -> slice | Array:
    """An index for the ascending multipoles `ell`: if possible a slice, which copies nothing."""
    return slice(int(ell[0]), int(ell[-1]) + 1) if ell[-1] - ell[0] == len(ell) - 1 else ell


def with_invalid(likelihood: CmbLikelihood, dl: Array, valid: Array) -> Array:
    """`chi2` of a batch in which only the models marked `valid` can be evaluated."""
    result = np.full(valid.shape, np.inf)
    if valid.any():
        result[valid] = likelihood.chi2(dl[valid])
    return result[()]
