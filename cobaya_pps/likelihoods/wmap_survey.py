"""The noise and the correlations of a WMAP-like survey, and its mock skies as WMAP's files."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.io import files
from cobaya_pps.likelihoods import wmap_files
from cobaya_pps.likelihoods.base import CmbLikelihood, Measurement
from cobaya_pps.likelihoods.experiment import Experiment
from cobaya_pps.likelihoods.wmap import Wmap
from cobaya_pps.likelihoods.wmap_files import MOCK_MARK, TE_FILE_LMAX, TT_LMAX
from cobaya_pps.likelihoods.wmap_te import WmapTE
from cobaya_pps.likelihoods.wmap_tt import WmapTT

_TT_ELL, _TE_ELL = np.arange(2, TT_LMAX + 1), np.arange(2, TE_FILE_LMAX + 1)


@dataclass(frozen=True)
class Survey:
    """All that WMAP's files hold but the measurements. Every axis over l starts at 2.

    Attributes
    ----------
    te_noise
        The TT and EE noise of the TE file, or None for a survey of TT alone.
    tt_coupling, te_coupling
        The stacked matrices e and r, and R alone in a stack; None for no correlations.
    """

    noise: Array
    sky_fraction: Array
    te_noise: Array | None
    tt_coupling: Array | None = None
    te_coupling: Array | None = None

    @classmethod
    def read(cls, folder: Path, tt_off_diagonal: bool, te_off_diagonal: bool) -> "Survey":
        """The survey of the files in `folder`, which need not include those of TE."""
        noise, sky_fraction = wmap_files.read_tt(folder)[1:, 2:]
        of_tt = wmap_files.read_tt_off_diagonal(folder)[:, 2:, 2:] if tt_off_diagonal else None
        if not (folder / "te_diag.dat").exists():
            return cls(noise, sky_fraction, None, of_tt)
        of_te = wmap_files.read_te_off_diagonal(folder)[None, 2:, 2:] if te_off_diagonal else None
        return cls(noise, sky_fraction, wmap_files.read_te(folder)[1:, 2:], of_tt, of_te)

    @classmethod
    def of(cls, experiment: Experiment) -> "Survey":
        """The noise and sky fraction of `experiment`, over WMAP's multipoles."""
        noise = replace(experiment, lmin=2, lmax=TT_LMAX).noise
        return cls(
            noise[0], np.full(len(_TT_ELL), experiment.sky_fraction), noise[::2, : len(_TE_ELL)]
        )

    def likelihood(self) -> Wmap:
        """A likelihood without data, from which to draw mocks."""
        coupling = None if self.tt_coupling is None else (self.tt_coupling[0], self.tt_coupling[1])
        parts: list[CmbLikelihood] = [
            WmapTT(_TT_ELL, 0 * self.noise, self.noise, self.sky_fraction, coupling)
        ]
        if self.te_noise is not None:
            r = None if self.te_coupling is None else self.te_coupling[0]
            parts.append(WmapTE(_TE_ELL, 0.0 * _TE_ELL, self.te_noise[0], self.te_noise[1], r))
        return Wmap(parts)

    def write(self, folder: Path, sky: list[Measurement], like: Path | None) -> None:
        """Write one `sky`. The couplings are large, so they are linked from a folder `like` it."""
        tt = sky[0].data
        _write(
            folder / "tt_diag.dat",
            "l TT noise sky_fraction",
            [_TT_ELL, tt, self.noise, self.sky_fraction],
        )
        couplings = [(_TT_ELL, 2, self.tt_coupling)]
        if self.te_noise is not None:
            columns = [_TE_ELL, sky[1].data, tt[: len(_TE_ELL)], *self.te_noise]
            _write(folder / "te_diag.dat", "l TE TT TT_noise EE_noise", columns)
            couplings.append((_TE_ELL, 1, self.te_coupling))
        for name, (ell, count, matrices) in zip(wmap_files.FILES[2:], couplings, strict=False):
            if like is not None:
                with files.replacing(folder / name) as scratch:
                    os.link(files.newest(like / name), scratch)
                continue
            first, second = np.triu_indices(len(ell), 1)
            values = (
                np.zeros((count, len(first))) if matrices is None else matrices[:, first, second]
            )
            _write(folder / name, "l l' couplings", [ell[first], ell[second], *values])


def _write(path: Path, names: str, columns: list[Array]) -> None:
    with files.replacing(path) as scratch:
        np.savetxt(scratch, np.transpose(columns), "%.15g", header=f"{MOCK_MARK}: {names}")
