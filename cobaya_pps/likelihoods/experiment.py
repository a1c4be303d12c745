"""An idealised experiment, and the mock skies that it would measure."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.arrays import MAX_MULTIPOLE, Array
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.likelihoods.wishart import ExactPolarised, ExactTemperature, draw_wishart

_ARCMIN = np.pi / (180 * 60)


@dataclass(frozen=True)
class Experiment:
    """White noise behind a Gaussian beam.

    Attributes
    ----------
    beam_fwhm
        In arcminutes.
    noise_t, noise_e
        In uK arcmin.
    sky_fraction
        WMAP's effective sky fraction f: each multipole has (2l + 1) f^2 modes.
    """

    beam_fwhm: float
    noise_t: float
    noise_e: float
    sky_fraction: float
    lmax: int
    lmin: int = 2

    @classmethod
    def from_option(cls, value: Any) -> "Experiment":
        """From a preset's name, or a block of attributes that may start from a ``preset``."""
        if isinstance(value, str):
            value = {"preset": value}
        names = [field.name for field in fields(cls)]
        given = checks.mapping("experiment", value, ["preset", *names])
        if "preset" in given:
            preset = checks.choice("experiment", given.pop("preset"), PRESETS)
            return replace(PRESETS[preset], **given)
        if "noise_t" in given:
            given.setdefault("noise_e", 2**0.5 * checks.number("noise_t", given["noise_t"]))
        if missing := [name for name in names if name not in given and name != "lmin"]:
            raise ValueError(f"`experiment` needs a `preset`, or else {', '.join(missing)}.")
        return cls(**given)

    def __post_init__(self) -> None:
        for name in ("beam_fwhm", "noise_t", "noise_e"):
            checks.number(f"experiment.{name}", getattr(self, name), at_least=0)
        if checks.number("experiment.sky_fraction", self.sky_fraction, above=0) > 1:
            raise ValueError(f"`experiment.sky_fraction` cannot exceed 1: {self.sky_fraction}.")
        checks.integer("experiment.lmax", self.lmax, 2, MAX_MULTIPOLE)
        checks.integer("experiment.lmin", self.lmin, 2, self.lmax)
        if self._beam_exponent()[-1] > 50:
            raise ValueError(
                f"A beam of {self.beam_fwhm:g} arcmin leaves no signal at `experiment.lmax` "
                f"{self.lmax}. Lower one of them."
            )

    @property
    def ell(self) -> Array:
        return np.arange(int(self.lmin), int(self.lmax) + 1)

    @property
    def modes(self) -> Array:
        return (2 * self.ell + 1) * self.sky_fraction**2

    @property
    def noise(self) -> Array:
        """Noise D_l in uK^2, of shape ``(3, len(ell))``."""
        levels = (np.array([self.noise_t, 0, self.noise_e]) * _ARCMIN) ** 2
        ell = self.ell
        return levels[:, None] * ell * (ell + 1) / (2 * np.pi) * np.exp(self._beam_exponent())

    def observe(
        self,
        dl: Array,
        polarised: bool,
        rng: np.random.Generator | None = None,
        batch: tuple[int, ...] = (),
    ) -> CmbLikelihood:
        """The likelihood of a sky drawn from the spectra `dl`, or of `dl` itself without `rng`."""
        if polarised and self.modes[0] <= 1:
            least = int((1 / self.sky_fraction**2 - 1) / 2) + 1
            raise ValueError(
                f"With `sky_fraction` {self.sky_fraction:g}, l = {self.lmin} has too few modes to "
                f"measure two fields. Set `experiment.lmin` to {least} or more."
            )
        noise, data = self.noise, dl[:, self.ell]
        if rng is not None:
            data = draw_wishart(data + noise, self.modes, rng, batch) - noise
        if polarised:
            return ExactPolarised(self.ell, data, noise, self.modes)
        return ExactTemperature(self.ell, data[..., 0, :], noise[0], self.modes)

    def _beam_exponent(self) -> Array:
        return self.ell * (self.ell + 1) * (self.beam_fwhm * _ARCMIN) ** 2 / (8 * np.log(2))


PRESETS = {
    "wmap": Experiment(beam_fwhm=17.74, noise_t=828, noise_e=1171, sky_fraction=0.8, lmax=900),
    "planck": Experiment(beam_fwhm=7.0, noise_t=35, noise_e=70, sky_fraction=0.8, lmax=2000),
}
