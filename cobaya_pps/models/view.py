"""A model's spectra at one cosmology, for any basis."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Self

from cobaya_pps.arrays import Array
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.response.exact import ExactResponse
from cobaya_pps.response.kernel import Kernel
from cobaya_pps.response.observed import ObservedKernel, ObservedResponse
from cobaya_pps.spectrum.base import Spectrum
from cobaya_pps.spectrum.basis import Basis
from cobaya_pps.spectrum.resolution import Resolution


class View:
    """One run of CAMB, fine enough for a spectrum of any of these `resolutions`.

    `cosmology` is followed by the values of any tensor parameters and of `nuisance`.

    Attributes
    ----------
    is_linear
        Whether the spectra are linear in P. If not, `kernel` needs a spectrum to be `about`.
    """

    _about: tuple[ObservedKernel, Array]

    def __init__(
        self,
        source: CambTheory,
        cosmology: Array,
        nuisance: Sequence[str],
        resolutions: Iterable[Resolution],
        lmax: int,
        n_spectra: int,
    ) -> None:
        self._cosmology, self.is_linear = cosmology, not (source.observed or nuisance)
        coarse = source.exact
        exact = ExactResponse(
            replace(coarse.basis, resolution=reduce(or_, resolutions)),
            max(lmax, coarse.shape[1] - 1),
            source.settings,
            coarse.names,
            n_spectra if self.is_linear else 3,
            coarse.products,
            source.cache if coarse.products.lensed else None,
        )
        self._transfers = exact.transfers(exact.camb_args(cosmology[: len(coarse.names)]))
        self._linear: dict[int, tuple[Basis, Kernel]] = {}
        if not self.is_linear:
            like = source.observed
            response = ObservedResponse(exact, exact, like.tensors if like else ())
            response.anchors = like.anchors if like else None  # They take seconds to make.
            self._response = response.changed(nuisance=nuisance)

    def about(self, spectrum: Spectrum, params: Array) -> Self:
        """With its kernels exact for this spectrum, and linear in any departure from it."""
        other = copy.copy(self)
        if not self.is_linear:
            other._about = self._observed(spectrum.basis), spectrum.nodes(params)
        return other

    def kernel(self, basis: Basis) -> Kernel:
        if self.is_linear:
            return self._projected(basis)
        observed, nodes = self._about
        return observed.about(nodes, (basis, self._projected(basis)))

    def spectra(self, spectrum: Spectrum, params: Array) -> Array:
        """``dl`` of one spectrum, with no linearisation."""
        kernel = (self._projected if self.is_linear else self._observed)(spectrum.basis)
        return kernel.spectra(spectrum.nodes(params))

    def _observed(self, basis: Basis) -> ObservedKernel:
        return self._response.on(basis).observe(self._projected(basis), self._cosmology)

    def _projected(self, basis: Basis) -> Kernel:
        if id(basis) not in self._linear:  # The basis is kept too, so that its id stays its own.
            self._linear[id(basis)] = basis, self._transfers.kernel(basis)
        return self._linear[id(basis)][1]
