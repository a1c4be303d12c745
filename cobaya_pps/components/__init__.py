"""The Cobaya components, and a Cobaya input turned into a problem, a fit or a check."""
