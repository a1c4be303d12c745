"""The smoothness penalty: a quadratic form in the node values."""

from dataclasses import dataclass
from functools import cached_property

from cobaya_pps.arrays import Array, Matrix, apply, dense


@dataclass(frozen=True)
class Penalty:
    """The roughness F = |L y|^2 = integral of (d^m y / du^m)^2 du. The log-prior is -strength F.

    Attributes
    ----------
    operator
        L, with one column a node.
    """

    operator: Matrix

    @property
    def size(self) -> int:
        return int(self.operator.shape[1])

    def roughness(self, y: Array) -> Array:
        """F for node values of shape ``(..., size)``."""
        if y.ndim > 1:
            return (apply(self.operator, y) ** 2).sum(axis=-1)
        derivative = self.operator.dot(y)
        return derivative.dot(derivative)

    @cached_property
    def matrix(self) -> Array:
        """S = L'L, so that F = y'Sy."""
        return dense(self.operator.T @ self.operator)
