"""An input file as the model that a command works on."""
