"""Parameters to P(k): splines, bins and templates, and their penalties."""
