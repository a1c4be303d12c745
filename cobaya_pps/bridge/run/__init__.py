"""The run of Cobaya that builds a model: its input, its output, its ranks and its logging."""
