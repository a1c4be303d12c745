# For `strength: sampled`. Its lower limit keeps the band wide enough to hold a weak feature.
# The limit depends on the nodes and the penalty, and the log gives it where it is missing.
pps_wiggle: {prior: {dist: expon, loc: 1.1, scale: 0.5}, ref: 1.3}
