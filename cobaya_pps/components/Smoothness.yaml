# The log-prior is -strength times the integral of (d^order y / du^order)^2 du,
# where y is the spectrum's parameter: ln(P/unit) or P/unit.

# By default the band allows for features 0.15 wide in ln k. Or give a number, where 0 applies no
# penalty but still records the roughness; or `sampled`, which adds the parameter pps_wiggle: the
# prior's typical dP/P. `cobaya-pps deconvolve` also takes a rule: capped_evidence (its default),
# evidence, gcv or discrepancy
strength:
# 1 or 2
order: 2
# u: lnk or k
variable: lnk
speed: 100000
params:
  # The integral, without the strength
  pps_roughness:
    derived: true
    min: 0
    latex: F
