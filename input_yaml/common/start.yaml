# Start points and step sizes, which only Cobaya's stock `mcmc` needs.
ombh2: {ref: {dist: norm, loc: 0.023, scale: 0.0005}, proposal: 0.0005}
omegamh2: {ref: {dist: norm, loc: 0.148, scale: 0.004}, proposal: 0.004}
theta: {ref: {dist: norm, loc: 1.047, scale: 0.003}, proposal: 0.003}
Z: {ref: {dist: norm, loc: 0.8, scale: 0.01}, proposal: 0.01}
