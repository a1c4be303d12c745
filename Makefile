PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

PYTEST := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile
CORE := bad_input band_powers calibration chains deconvolve emulator fast_cl faults fit hmc lensing \
	headers likelihoods own_camb provenance report spectrum tables templates
BENCHMARKS := commands components deconvolution bands smoothing criteria chain examples hmc planck release

.PHONY: demo test test-oldest lint benchmarks reproduce

demo: $(VENV)/.installed-base
	$(BIN)/cobaya-run input_yaml/quickstart.yaml --output demo/quickstart --force
	$(BIN)/cobaya-pps report demo/quickstart --force
	$(BIN)/cobaya-pps deconvolve input_yaml/quickstart_deconvolution.yaml --output demo/bins --force

test: $(VENV)/.installed-test
	$(PYTEST)

# It pins each dependency to the lowest release in setup.cfg, so give it a VENV of its own.
test-oldest: $(VENV)/.installed-test
	$(BIN)/python -m pip install --quiet $$(sed -n '/^install_requires/,/^$$/s/>=/==/p' setup.cfg)
	$(PYTEST) $(CORE:%=tests/test_%.py) -k 'not unpenalised_spline_peaks'

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A missed target fails it, but only after all have run.
benchmarks: $(VENV)/.installed-dev
	status=0; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || status=1; done; \
		exit $$status

include reproduce.mk

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The stem names the extra of setup.cfg to install; `base` is none.
.PRECIOUS: $(VENV)/.installed-%
$(VENV)/.installed-%: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	touch $@
