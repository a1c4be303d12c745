"""From an input file to the result of an analysis."""
