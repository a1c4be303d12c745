"""D_l to -2 ln L, with its gradient and curvature; data files; mock skies."""
