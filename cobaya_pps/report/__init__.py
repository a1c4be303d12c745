"""Figures and tables of chains."""
