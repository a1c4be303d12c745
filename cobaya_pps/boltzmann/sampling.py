"""How CAMB samples l, k and the lensing angle, and how finely it must for a given spectrum."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import library
from cobaya_pps.spectrum.resolution import Resolution

DISTANCE = 14_000.0
"""The comoving distance to last scattering in Mpc, roughly: k appears at l = k times it."""

EVERY_L = 50
"""The ``lSampleBoost`` from which CAMB computes every multipole."""

K_BOOST = "Accuracy.IntkAccuracyBoost"
"""The setting that samples k more finely."""

ALL_ANGLES = "Accuracy.AccurateBB"
"""The setting with which CAMB's lensing sums over all angles, and not only up to pi/32."""

# Below this multipole, leaving the ripples of 10% in P unlensed costs under 0.01 in chi-squared.
_RIPPLES_LENSED_FROM = 400
# A feature this wide in l, with the acoustic peaks that it modulates, reaches the angle pi/32.
_NARROWEST_LENSED = 28
# Points for each e-fold of k in CAMB's matter spectrum by default, between these wavenumbers.
_MATTER_K, _MATTER_DENSITIES = (0, 2.5e-3, 0.3, np.inf), (3, 25, 4.5)
_FOR_BAO = 60  # With fixed steps in ln k, this many keep CAMB's default accuracy.
_LOGARITHMIC_FROM = 5000
_BOOSTS = (1, 2, 3, 4, 6, 8)
# The step in ln l may be this many feature widths. Against every l, a feature of 20% is then
# wrong by a cosmic-variance chi-squared of about 0.001; at twice the step it is about 0.1.
_WIDTHS_PER_STEP = 1.2
_K_TO_L_SLACK = np.log(1.25)  # Allows for the distance changing with the cosmology.


def given_l_boost(args: Mapping[str, Any]) -> float:
    """The ``lSampleBoost`` that these arguments of ``camb.set_params`` ask for."""
    boost = args.get("Accuracy.lSampleBoost", args.get("lSampleBoost", 1))
    return checks.number("lSampleBoost", boost, above=0)


def multipoles(boost: float, lmax: int) -> Array:
    """The multipoles that CAMB computes at this ``lSampleBoost``, cut to end at `lmax`.

    This is the rule of ``lSamples_init`` in CAMB's ``results.f90``, for a standard cosmology. CAMB
    may add a few close to its own last.
    """
    if boost >= EVERY_L:
        return np.arange(2, lmax + 1)

    def step(nominal: int, least: int) -> int:
        return max(int(nominal / boost + 0.5), least)

    low = np.arange(2, 38) if boost > 1 else np.r_[2:19, 19:38:2]
    steps = np.repeat([step(5, 2), step(20, 4), step(25, 4), step(50, 7)], [10, 3, 2, lmax])
    ell = np.concatenate([low, [40], 40 + np.cumsum(steps)])
    # Beyond the damping tail the steps grow.
    ell, growing = ell[ell <= _LOGARITHMIC_FROM], step(100, 50)
    while ell[-1] < lmax:
        ell, growing = np.append(ell, ell[-1] + growing), int(1.1 * growing + 0.5)
    return np.append(ell[ell < lmax], lmax)


def grid_weights(q: Array) -> Array:
    """The weights with which CAMB integrates over `q`.

    They are the trapezoid rule's. From CAMB 2.1 they lose its leading error wherever the step
    changes by less than about a factor of two.
    """
    steps = np.diff(q)
    weights = np.convolve(steps, [0.5, 0.5])
    if library.release() >= (2, 1):
        is_gentle = np.abs(np.diff(np.log(steps))) <= np.log(2.05)
        weights += np.convolve(is_gentle * np.diff(steps) / 12, [-1, 0, 1])
    return weights


def reach(ln_k: Array) -> tuple[Array, Array]:
    """The range of ln k that may appear at the multipole where `DISTANCE` puts each of `ln_k`."""
    return ln_k - _K_TO_L_SLACK, ln_k + _K_TO_L_SLACK


def resolves(boost: float, resolution: Resolution, lmax: int) -> bool:
    """Whether interpolating between the multipoles of this ``lSampleBoost`` keeps the features."""
    return not unresolved_to(boost, resolution, lmax)


def unresolved_to(boost: float, resolution: Resolution, lmax: int) -> int:
    """The multipole above which this ``lSampleBoost`` keeps the features; 0 if it does anywhere."""
    ell = multipoles(boost, lmax)
    ln_k = np.log(ell / DISTANCE)
    widths = resolution.narrowest(reach(ln_k[:-1])[0], reach(ln_k[1:])[1])
    too_long = (np.diff(ell) > 1) & (np.diff(ln_k) > _WIDTHS_PER_STEP * widths)
    return int(ell[1:][too_long].max(initial=0))


@dataclass(frozen=True)
class Detail:
    """A second run of CAMB, without lensing, that samples l by `boost` up to `lmax`.

    It adds what the main run's sampling misses, and gives way to that run from `fading`.
    """

    boost: float
    fading: int
    lmax: int

    @classmethod
    def needed(cls, boost: float, resolution: Resolution, lmax: int) -> "Detail | None":
        """GaussianComparison a main run at this ``lSampleBoost``."""
        if not (last := unresolved_to(boost, resolution, lmax)):
            return None
        main = multipoles(boost, lmax)
        end = int(main[main >= min(last + 150, lmax)][0])
        return cls(l_boost(resolution, end), last if end < lmax else lmax, end)

    def args(self, main: Mapping[str, Any]) -> dict[str, Any]:
        """From those of the main run. Its own accuracy cancels, so it can be cheap."""
        own = {
            "DoLensing": False,
            "lens_potential_accuracy": 0,
            "max_eta_k": 2.5 * self.lmax + 2000,
        }
        return {**main, **own, "lmax": self.lmax, "lSampleBoost": self.boost}

    def multipoles(self, main: Array) -> Array:
        """Those of the two runs together."""
        return np.append(multipoles(self.boost, self.lmax)[:-1], main[main >= self.lmax])

    def share(self, ell: Array) -> Array:
        """How much of the detail to add at each of `ell`."""
        return np.clip(1 - (ell - self.fading) / 80, 0, 1) * (ell <= self.lmax)


def l_boost(resolution: Resolution, lmax: int, least: float = 1) -> int:
    """The smallest ``lSampleBoost``, from `least` up, that resolves the spectrum."""
    enough = (boost for boost in _BOOSTS if boost >= least and resolves(boost, resolution, lmax))
    return next(enough, EVERY_L)


def k_boost(resolution: Resolution, lmax: int) -> int:
    """The ``IntkAccuracyBoost``, up to 5, at which CAMB's own sum over k sees every feature.

    CAMB steps by 0.055 in ln k on large scales, and by at most 2.6/`DISTANCE` in k elsewhere.
    """
    seen = (resolution.end > np.log(1 / DISTANCE)) & (
        resolution.start < np.log(2 * lmax / DISTANCE)
    )
    step = np.minimum(0.055, 2.6 / DISTANCE / np.exp(resolution.start[seen]))
    ratio = step / np.maximum(resolution.width[seen], 1e-9)
    return int(np.clip(np.ceil(ratio.max(initial=0)), 1, 5))


def needs_all_angles(resolution: Resolution, lmax: int) -> bool:
    """Whether the spectrum can hold ripples in l whose lensing comes from angles beyond pi/32."""
    ell = np.arange(min(_RIPPLES_LENSED_FROM, lmax), lmax + 1, 10)
    widths = resolution.narrowest(*reach(np.log(ell / DISTANCE)))
    return bool((ell * widths).min() < _NARROWEST_LENSED)


def matter_density(resolution: Resolution, has_corners: bool, k_min: float, k_max: float) -> int:
    """The ``k_per_logint`` that resolves the matter spectrum in this range; 0 for the default.

    That is nine points for each period of an oscillation, or three for each bin.
    """
    edges = np.log(np.clip(_MATTER_K, k_min, k_max))
    widths = resolution.finite().narrowest(edges[:-1], edges[1:])
    needed = (0.5 if has_corners else 1.5) / widths * (np.diff(edges) > 0)
    return int(np.ceil(max(needed.max(), _FOR_BAO))) if (needed > _MATTER_DENSITIES).any() else 0
