"""Catching data in other units than D_l in uK^2, by their size against a rough sky."""

from pathlib import Path

import numpy as np

from cobaya_pps.arrays import ALL_SPECTRA, BB, EE, PP, TE, TT, Array, Matrix

# The lensed sky without its peaks, good to a factor of 2 or 3 from l = 30 to 2000.
_ELL = (2, 10, 30, 100, 220, 400, 1000, 1500, 2000, 3000, 4000, 9000)
_SKY = {
    TT: (1000, 800, 1050, 2700, 5700, 2200, 1200, 650, 230, 28, 4, 0.1),
    EE: (0.03, 0.003, 0.02, 0.75, 1.2, 12, 25, 17, 8, 0.9, 0.08, 8e-4),
    BB: (2e-6, 4e-5, 3e-4, 3e-3, 0.016, 0.05, 0.1, 0.06, 0.035, 8e-3, 2e-3, 5e-5),
    PP: (5e-8, 1e-7, 1.3e-7, 7e-8, 2.6e-8, 1e-8, 2e-9, 8e-10, 4e-10, 1.4e-10, 7e-11, 7e-12),
}
_SURE = (30, 2000)  # Outside it reionisation or foregrounds may change the level many times.
_SLACK, _WIDE_SLACK = {TT: 4, TE: 8, EE: 5, PP: 8}, 300
_UNITS = {"in uK^2": 1.0, "in mK^2": 1e-6, "in K^2": 1e-12, "over T^2": 1.35e-13, "in nK^2": 1e6}


def rough_sky(row: int, ell: Array) -> Array:
    """The usual size of this row of ``dl``."""
    if row == TE:
        return 0.3 * np.sqrt(rough_sky(TT, ell) * rough_sky(EE, ell))
    return np.exp(np.interp(np.log(np.maximum(ell, 2)), np.log(_ELL), np.log(_SKY[row])))


def check_units(path: Path, row: int, windows: Matrix, data: Array, errors: Array) -> None:
    """Raise ValueError if `data` cannot be these `windows` of the sky, whatever their `errors`."""
    ell = np.arange(windows.shape[1], dtype=float)
    sky, weights = rough_sky(row, ell), abs(windows)
    levels, centres = weights @ sky, weights @ ell / weights.sum(axis=1)
    used = (_SURE[0] <= centres) & (centres <= _SURE[1])
    slack = _SLACK.get(row, _WIDE_SLACK) if used.sum() >= 3 else _WIDE_SLACK
    used |= used.sum() < 3
    most, least = (np.abs(data) + errors)[used], (np.abs(data) - 3 * errors)[used]

    def fits(expected: Array) -> bool:
        high, low = (
            np.quantile(most / expected[used], 0.75),
            np.quantile(least / expected[used], 0.25),
        )
        return bool(high > 1 / slack and low < slack)

    if fits(levels):
        return
    norm = np.maximum(ell * (ell + 1), 6) ** (2 if row == PP else 1)
    forms = {"D_l": 1.0, "C_l": 2 * np.pi / norm, "2pi D_l": 2 * np.pi}
    guesses = {
        f"{form} {unit * (row != PP)}".strip(): weights @ (sky * shape) * factor
        for form, shape in forms.items()
        for unit, factor in list(_UNITS.items())[: 1 if row == PP or "2pi" in form else None]
    }
    misses = {
        name: np.abs(np.log(most / one[used] + 1e-300)).mean() for name, one in guesses.items()
    }
    guess = min(misses, key=misses.__getitem__)
    like = f", as if they were {guess}" if fits(guesses[guess]) else ""
    wanted = "[l(l+1)]^2 C_l/2pi" if row == PP else "D_l = l(l+1)C_l/2pi in uK^2"
    raise ValueError(
        f"{path}: the values are about {np.median(most / levels[used]):.1g} times the sky's "
        f"{ALL_SPECTRA[row].upper()}{like}. Give {wanted}, with any windows summing to 1."
    )


def check_errors(path: Path, row: int, windows: Matrix, errors: Array) -> None:
    """Raise ValueError if `errors` are far below what cosmic variance allows."""
    ell = np.arange(windows.shape[1])
    least = np.sqrt(windows.power(2) @ (rough_sky(row, ell) ** 2 / (ell + 0.5)))
    if (ratio := np.median(errors / least)) < 0.01:
        raise ValueError(
            f"{path}: the errors of {ALL_SPECTRA[row].upper()} are {ratio:.1g} of cosmic variance. "
            "Give them in the units of the data, and a covariance, not its inverse."
        )
