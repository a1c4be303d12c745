# The spline of Sealfon et al. (2005), with P in units of 1e-10.
n_knots: 5
k_min: 1.0e-5
k_max: 0.2
quantity: P
bounds: [10, 1000]
