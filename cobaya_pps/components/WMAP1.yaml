# Folder with tt_diag.dat, tt_offdiag.dat, te_diag.dat and te_offdiag.dat.
# By default, where `cobaya-install cobaya_pps.WMAP1` puts them
path:
# tt, te or both. TE ends at l = 450
spectra: [tt, te]
# Whether to couple the multipoles
tt_off_diagonal: true
te_off_diagonal: true
# Whether to compare the data with lensed spectra
lensed: false
# The range of multipoles, and which of them: all, even, odd or a list
lmin: 2
lmax: 900
multipoles: all
# Values of TT to use in place of the measured ones, as {l: D_l in uK^2}
replace_tt:
# Up to this multipole, TT takes the exact form for a full sky without noise
exact_lmax: 0
# {spectrum, cosmology, seed}, as for Simulated: a mock sky with WMAP's noise, in place of the data
mock:
# even or odd: fit the other multipoles, and store the chi-squared of these as held_out_chi2
hold_out:
type: CMB
speed: 20000
