# For five_knots.yaml with `strength: sampled`. The lower limit lets the band hold a weak feature.
pps_wiggle: {prior: {dist: expon, loc: 1.1, scale: 0.5}, ref: 1.3}
