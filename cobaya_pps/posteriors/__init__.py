"""The posterior of a model, as a function of arrays, and its expansion about a point."""
