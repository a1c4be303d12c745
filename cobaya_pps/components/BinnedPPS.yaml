# Creates the parameters pps_1 to pps_N, one for each bin.

# k is in 1/Mpc
n_bins: 20
k_min: 1.0e-4
k_max: 0.2
# Equal steps in ln k (log) or in k (linear)
spacing: log
# linear joins the nodes by straight lines in ln k; top_hat makes each bin flat
interpolation: linear
# What a parameter is: lnP for ln(P/unit), or P for P/unit
quantity: lnP
unit: 1.0e-10
# Flat prior on the parameter, given as limits on P/unit: one pair, or one for each node
bounds: [0.1, 1000]
# Whether the parameters describe exp(-2 tau) P
scale_by_tau: false
# A shape that multiplies the spectrum and is 1 at k_pivot, such as {n_s: 0.965}
fiducial:
# Beyond the ends: constant, or power_law to continue the slope of ln P
extrapolate: constant
speed: 50000
