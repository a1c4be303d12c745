"""A model's spectra at one cosmology, for any basis."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Self

from cobaya_pps.arrays import Array
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.posteriors.parameters import Inputs
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.kernel import Kernel, LocalKernels
from cobaya_pps.response.observed import Effects, ObservedKernel, Probes, Response
from cobaya_pps.spectrum.base import Spectrum
from cobaya_pps.spectrum.basis import Basis
from cobaya_pps.spectrum.resolution import Resolution


class CambRun:
    """One run of CAMB, fine enough for a spectrum of any of these `resolutions`.

    Attributes
    ----------
    is_linear
        Whether the spectra are linear in P. If not, `kernel` needs a spectrum to be `about`.
    """

    _about: tuple[ObservedKernel, Array]

    def __init__(
        self,
        source: CambTheory,
        inputs: Inputs,
        resolutions: Iterable[Resolution],
        lmax: int,
        n_spectra: int,
    ) -> None:
        self._inputs, self.is_linear = inputs, source.base.effects is None
        coarse = source.exact
        exact = ExactKernels(
            replace(coarse.basis, resolution=reduce(or_, resolutions)),
            max(lmax, coarse.shape[1] - 1),
            source.settings,
            coarse.names,
            n_spectra if self.is_linear else 3,
            coarse.products,
            source.cache if coarse.products.lensed else None,
        )
        self._transfers = exact.transfers(exact.camb_args(inputs.cosmology))
        self._linear: dict[int, tuple[Basis, Kernel]] = {}
        if not self.is_linear:
            self._response = replace(source.response, effects=Effects(exact))

    def about(self, spectrum: Spectrum, params: Array) -> Self:
        """With its kernels exact for this spectrum, and linear in any departure from it."""
        other = copy.copy(self)
        if not self.is_linear:
            coefficients = spectrum.coefficients(params)
            other._response = self._on(spectrum.basis).refined(self._inputs.cosmology, coefficients)
            other._about = other._observed(spectrum.basis), coefficients
        return other

    def kernel(self, basis: Basis) -> Kernel:
        if self.is_linear:
            return self._projected(basis)
        observed, coefficients = self._about
        return observed.linearised(coefficients, (basis, self._projected(basis)))

    def spectra(self, spectrum: Spectrum, params: Array) -> Array:
        """``dl`` of one spectrum, with no linearisation."""
        kernel = (self._projected if self.is_linear else self._observed)(spectrum.basis)
        return kernel.spectra(spectrum.coefficients(params))

    def _on(self, basis: Basis) -> Response:
        kernels = LocalKernels(self._projected(basis))
        return replace(self._response, kernels=kernels, probes=Probes(basis))

    def _observed(self, basis: Basis) -> ObservedKernel:
        cosmology, tensors = self._inputs.cosmology, self._inputs.tensors
        return ObservedKernel(self._on(basis), self._projected(basis), cosmology, tensors)

    def _projected(self, basis: Basis) -> Kernel:
        if id(basis) not in self._linear:  # The basis is kept too, so that its id stays its own.
            self._linear[id(basis)] = basis, self._transfers.kernel(basis)
        return self._linear[id(basis)][1]
