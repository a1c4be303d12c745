# For the bins of wmap1_binned_joint.yaml. The lower limit lets the band hold a weak feature.
# For other nodes or another penalty, leave this out at first: the log then gives the line to use.
pps_wiggle: {prior: {dist: expon, loc: 7.1, scale: 3.5}, ref: 8.4}
