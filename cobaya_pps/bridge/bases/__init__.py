"""The base classes of the components, by which the bridge finds them in a model."""
