# P = amplitude (k/k_pivot)^(n_s - 1 + running ln(k/k_pivot) / 2), times any bump.
# A number fixes a value, and [low, high] samples it with a flat prior.

# P/unit at the pivot: the parameter pps_amplitude
amplitude: [0.1, 1000]
# The parameters pps_n_s and pps_running
n_s: [0.5, 1.5]
running: 0
# In 1/Mpc
k_pivot: 0.05
# A factor 1 + amplitude exp(-ln^2(k'/k) / (2 width^2)), such as
# {amplitude: [-1, 1], k: [0.003, 0.03], width: 0.3}.
# Its parameters are pps_bump_amplitude, pps_bump_lnk and pps_bump_width
bump:
# What pps_amplitude is: lnP for ln(P/unit), or P for P/unit
quantity: lnP
unit: 1.0e-10
# Whether the parameters describe exp(-2 tau) P
scale_by_tau: false
speed: 20000
