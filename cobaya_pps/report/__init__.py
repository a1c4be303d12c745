"""Figures and tables of chains and of deconvolutions."""
