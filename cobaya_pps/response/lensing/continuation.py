"""The spectra beyond CAMB's last multipole, which still lens those below it.

They follow CAMB's template as in ``lensing.f90`` of CAMB 2.1. Earlier releases end the potential
sooner, and so smooth the spectra too little: by 7e-4 at l = 2500.
"""

from functools import cache

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import j0, j1

from cobaya_pps.arrays import TE, Array
from cobaya_pps.boltzmann import library
from cobaya_pps.response.multipoles import MultipoleGrid

LAST = 20_000
_TABULATED, _SOUND_EE = 8000, 6000
_WINDOW, _LOWEST, _BLEND = 600, 200, 150
_FAR = 1.2
# On the ratio's logarithm, its jump at the join, and its index below and above `_FAR` times that.
_LIMITS = np.array([[-np.inf, -np.inf, -3, -3], [np.inf, np.inf, 3, 0.25]])


@cache
def template() -> Array:
    """CAMB's TT, TE, EE and potential, indexed by l up to `LAST`."""
    with (library.folder() / "HighLExtrapTemplate_lenspotentialCls.dat").open() as file:
        rows = np.loadtxt(file, usecols=(1, 4, 2, 5))[: _TABULATED - 1]
    rows, beyond = np.pad(rows, ((2, 0), (0, 0))), np.arange(_TABULATED + 1, LAST + 1)[:, None]
    decay = (rows[-1, 0] / rows[-501, 0]) ** ((beyond - _TABULATED) / 500)
    index = np.log(rows[-1, 3] / rows[-1001, 3]) / np.log(_TABULATED / (_TABULATED - 1000))
    further = np.hstack([rows[-1, :3] * decay, rows[-1, 3] * (beyond / _TABULATED) ** index])
    rows = np.vstack([rows, further])
    # There its EE is noise, and crosses zero.
    rows[_SOUND_EE:, 2] = rows[_SOUND_EE:, 0] * rows[_SOUND_EE, 2] / rows[_SOUND_EE, 0]
    return rows


def spectrum_tail(row: int, grid: MultipoleGrid, last: int) -> tuple[Array, Array]:
    """Two matrices whose product takes TT, TE or EE on `grid` to its values beyond, up to `last`.

    Those are the template with the height, tilt and phase that fit the end of the grid, blended to
    join it. Unlike CAMB's, this fit is linear.
    """
    first, end = _window(grid)
    ell, known = np.arange(first, last + 1), slice(end + 1 - first)
    rows = template()[ell].T
    scale = np.sqrt(rows[0] * rows[2]) if row == TE else rows[row]
    tilt, phase = rows[row] * (ell - end) / _WINDOW, _BLEND * np.gradient(rows[row])
    shapes = np.column_stack([rows[row], tilt, phase][: 3 if end < _SOUND_EE else 1])
    values = grid.expansion[first : end + 1, : len(grid.ell)].toarray()
    fit = np.linalg.lstsq(*(x[known] / scale[known, None] for x in (shapes, values)))[0]
    jump = (values[-1] - shapes[end - first] @ fit) / scale[end - first]
    shapes = np.column_stack([shapes, scale * np.exp((end - ell) / _BLEND)])
    return shapes[known.stop :], np.vstack([fit, jump])


def _window(grid: MultipoleGrid) -> tuple[int, int]:
    return max(grid.lmax - _WINDOW, min(_LOWEST, grid.lmax // 2)), grid.lmax


class PotentialTail:
    """The potential beyond `grid`, as its ratio to the template at a few multipoles.

    The ratio is the power law that fits the end of the grid, blended to join it.
    """

    def __init__(self, grid: MultipoleGrid) -> None:
        first, end = _window(grid)
        ell = np.linspace(first, end, 25).round().astype(int)
        self._ratios = grid.expansion[ell, : len(grid.ell)].toarray() / template()[ell, 3:]
        shares = np.convolve(np.diff(ell), [0.5, 0.5])
        index, level = np.polyfit(np.log(ell / end), np.eye(len(ell)), 1, w=np.sqrt(shares))
        self._fit = np.array([level, np.eye(len(ell))[-1] - level, index, index])
        far = _FAR * end
        self._ell = np.append(np.linspace(end, far, 12)[:-1], np.geomspace(far, LAST, 36))
        fading, ln_ell = np.exp((end - self._ell) / _BLEND), np.log(self._ell / end)
        near = np.minimum(ln_ell, np.log(_FAR))
        self._shapes = np.column_stack([np.ones(len(near)), fading, near, ln_ell - near])

    def deflection(self, theta: Array) -> Array:
        """What each ratio adds to sigma^2 and C_gl,2 at the angles `theta`.

        So high in l, Wigner's functions are Bessel's, and every eighth multipole will do.
        """
        ell = np.arange(self._ell[0] + 4.5, LAST, 8)
        weights = 8 * template()[ell.astype(int), 3] * (ell + 0.5) / (ell * (ell + 1))
        hats = make_interp_spline(self._ell, np.eye(len(self._ell)), k=1)(ell) * weights[:, None]
        x, curved = np.outer(theta, ell + 0.5), np.sqrt(theta / np.sin(theta))[:, None]
        zeroth = j0(x)
        return np.array([1 - curved * zeroth, curved * (2 * j1(x) / x - zeroth)]) @ hats

    def with_factors(self, potential: Array) -> tuple[Array, Array, Array]:
        """The ratios for these coefficients, and two matrices whose product is their Jacobian."""
        known = np.maximum(self._ratios.dot(potential), 1e-6)
        fitted = self._fit.dot(np.log(known))
        kept = np.clip(fitted, _LIMITS[0], _LIMITS[1])
        ratios = np.exp(self._shapes.dot(kept))
        by_known = self._fit * (kept == fitted)[:, None] * ((known > 1e-6) / known)
        return ratios, ratios[:, None] * self._shapes, by_known.dot(self._ratios)
