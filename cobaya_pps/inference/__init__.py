"""Optimising, integrating and sampling a posterior, and statistics of chains."""
