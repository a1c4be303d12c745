# P = amplitude (k/k_pivot)^(n_s - 1 + running ln(k/k_pivot) / 2), times each feature given.
# A number fixes a value, and [low, high] samples it with a flat prior. k is in 1/Mpc.

# P/unit at the pivot: the parameter pps_amplitude. By default [0.1, 1000]
amplitude:
# The parameter pps_n_s. By default [0.5, 1.5]
n_s:
# The parameter pps_running
running: 0
k_pivot: 0.05

# Features. With u = ln(k'/k)/width:
# {amplitude, k, width} gives 1 + amplitude exp(-u^2/2)
bump:
# {amplitude, k, width} gives 1 + amplitude (1 + tanh u)/2
step:
# {k, steepness} gives 1 - exp(-(k'/k)^steepness)
cutoff:
# {amplitude, frequency, phase} gives 1 + amplitude cos(frequency k' + phase)
linear_oscillation:
# {amplitude, frequency, phase} gives 1 + amplitude cos(frequency ln k' + phase)
log_oscillation:

# Your own P, in place of the power law: amplitude then defaults to its own, and n_s to 1.
# With `factor: true` it multiplies the power law instead.
# A file with the columns k and P, or {file, factor}
table:
# Such as "lambda k: 2.1e-9 * (k / 0.05) ** -0.035", or {value, factor, params: {name: range}}
function:

# What pps_amplitude is: lnP for ln(P/unit), or P for P/unit
quantity: lnP
unit: 1.0e-10
# Whether the parameters describe exp(-2 tau) P
scale_by_tau: false
speed: 20000
