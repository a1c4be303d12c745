"""CAMB within a Cobaya model: its inputs, its products, and the response that gives them."""
