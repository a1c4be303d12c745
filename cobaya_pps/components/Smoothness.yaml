# The log-prior is -strength times the integral of (d^order y / du^order)^2 du,
# where y is the spectrum's parameter: ln(P/unit) or P/unit.

# Required. 0 applies no penalty, but still records the roughness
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
