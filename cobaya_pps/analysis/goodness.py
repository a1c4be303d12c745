"""The goodness of fit: whether a model describes the data at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy import special

LEAST_PTE = 1e-4
"""Below this probability to exceed, a model does not fit."""


@dataclass(frozen=True)
class DataSet:
    """One likelihood at a fit.

    Attributes
    ----------
    size
        How many data it has; None if they cannot be counted, or its chi-squared has an offset.
    noiseless
        How many of them are simulated without scatter.
    """

    name: str
    chi2: float
    size: int | None
    noiseless: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Goodness:
    """How well a model fits.

    Attributes
    ----------
    chi2, n_data
        Of all the data, without any penalty. `n_data` is None if some cannot be counted.
    pte
        The probability to exceed the chi-squared of those that can, given the number of parameters
        that they fit; None if there are none.
    misfit
        Whether the model fails to fit the data as a whole, or any one likelihood.
    warnings
        The reasons not to trust the result.
    """

    chi2: float
    n_data: int | None
    pte: float | None
    misfit: bool
    warnings: list[str]

    def goodness(self) -> dict[str, Any]:
        """These numbers, for a summary."""
        return {name: getattr(self, name) for name in Goodness.__annotations__}

    def describe_fit(self) -> str:
        """The same in words."""
        if self.pte is None:
            return f"chi2 {self.chi2:.1f}"
        if self.n_data is None:
            return f"chi2 {self.chi2:.1f} (PTE {self.pte:.2g} for the data that can be counted)"
        return f"chi2 {self.chi2:.1f} for {self.n_data} data (PTE {self.pte:.2g})"


def pte(chi2: float, n_data: int, fitted: float) -> float:
    """The probability to exceed `chi2`, once this effective number of parameters is `fitted`."""
    return float(special.chdtrc(max(n_data - fitted, 1), max(chi2, 0)))


def assess(data: Sequence[DataSet], fitted: float) -> Goodness:
    """For these `data`, which have fitted this effective number of parameters."""
    counted, chi2 = [one for one in data if one.size], float(sum(one.chi2 for one in data))
    if not counted:
        unknown = "Whether the model fits is not known, as no likelihood's data can be counted."
        return Goodness(chi2=chi2, n_data=None, pte=None, misfit=False, warnings=[unknown])
    size, own = sum(one.size or 0 for one in counted), sum(one.chi2 for one in counted)
    whole = DataSet("the data", own, size, sum(one.noiseless for one in counted))
    # A few data that are far off would be lost among thousands, so each set is tested alone too.
    tests = [(whole, fitted), *((one, 0.0) for one in counted if len(counted) > 1)]
    warnings = [text for one, used in tests if (text := _misfit(one, used))]
    return Goodness(
        chi2=chi2,
        n_data=size if len(counted) == len(data) else None,
        pte=pte(own, size, fitted),
        misfit=bool(warnings),
        warnings=warnings,
    )


def _misfit(data: DataSet, fitted: float) -> str | None:
    assert data.size
    scatter = data.noiseless * max(1 - fitted / data.size, 0)  # What a real sky would add.
    if (chance := pte(data.chi2 + scatter, data.size, fitted)) >= LEAST_PTE:
        return None
    added = f", and {data.chi2 + scatter:.0f} with their scatter" if scatter else ""
    odds = f"{chance:.1g}" if chance > 1e-99 else "below 1e-99"
    return (
        f"The model does not fit {data.name}: chi2 is {data.chi2:.0f} for {data.size} data{added} "
        f"(PTE {odds}). Check the cosmology, the data, the range of k and the smoothing."
    )


def leading(warnings: Sequence[str]) -> list[str]:
    """The lines with which a text about a result starts."""
    return [f"WARNING: {warning}" for warning in warnings]
