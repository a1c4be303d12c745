"""Hamiltonian Monte Carlo, with many chains as one batch."""
