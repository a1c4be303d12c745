"""Stored chains: reading them, and what they say."""
