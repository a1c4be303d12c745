# Gaussian band powers: a published `dataset`, or your own `data`.

# act_dr6 or plik_lite. It creates its own calibration parameters
dataset:
# The dataset's folder, by default under Cobaya's packages; or the folder that holds your files
path:
# Your tables of D_l in uK^2, as {tt: FILE, te: FILE}; also ee, bb, and pp as [l(l+1)]^2 C_l/2pi
data:
# What their columns are: l, lmin, lmax, D_l, error, error_low, error_high, variance or skip.
# A header that names them comes first
columns: [l, D_l, error]
# Without windows or edges, if multipoles are missing: adjacent for bins that reach halfway to
# their neighbours, or points for D_l at that l
bins:
# For each spectrum, a table of l and then of the weight of D_l in each band
windows:
# The covariance of all the bands, in the order of `data`, in place of the errors
covariance:
# The powers of parameters by which the model is divided, such as {A: {tt: 2, te: 2, ee: 2}}
calibration:
# Which spectra to use, by default all; and the range of band centres, as a number or {tt: 1000}
spectra:
lmin:
lmax:
# Whether to compare the data with lensed spectra
lensed: true
# even or odd: fit every other band, and store the chi-squared of the rest as held_out_chi2
hold_out:
type: CMB
speed: 10000
