# Every table and every kind of figure of both papers, from the WMAP data, into $(OUT).
# A step leaves its printed summary in NAME.log once it has succeeded, and is skipped after that.
OUT ?= reproduced
PPS = $(BIN)/cobaya-pps

MODELS := flat powerlaw running spline5 spline5_free spline17
CHAINS := $(MODELS:%=wmap1_%) mock_running mock_running_exact mock_steep mock_cutoff
STEPS := $(CHAINS:%=%.report) figure8 figure9 figure10 table1 table2 \
	cv_flat cv_spline cv_refitted cv_chains deconvolution

reproduce: $(STEPS:%=$(OUT)/%.log)
	@echo "The figures and tables are in $(OUT); docs/wmap.md says which is which."

step = mkdir -p $(OUT) && $(1) --force --output $(OUT)/$(basename $(@F)) > $@.part && mv $@.part $@
roots = $(patsubst %.log,%,$(filter %.log,$^))
COMMON := $(wildcard input_yaml/common/*.yaml)

$(STEPS:%=$(OUT)/%.log) $(CHAINS:%=$(OUT)/%.log): | $(VENV)/.installed-base

$(CHAINS:%=$(OUT)/%.log): $(OUT)/%.log: input_yaml/%.yaml $(COMMON)
	$(call step,$(BIN)/cobaya-run $<)

$(CHAINS:%=$(OUT)/%.report.log): $(OUT)/%.report.log: $(OUT)/%.log
	$(PPS) report $(roots) --force > $@.part && mv $@.part $@

$(OUT)/figure8.log: $(OUT)/wmap1_spline5_free.log $(OUT)/wmap1_flat.log
	$(call step,$(PPS) report $(roots))

$(OUT)/figure9.log: $(OUT)/wmap1_spline17.log $(OUT)/wmap1_flat.log
	$(call step,$(PPS) report $(roots))

$(OUT)/figure10.log: $(OUT)/wmap1_spline5.log $(OUT)/wmap1_flat.log
	$(call step,$(PPS) report $(roots))

$(OUT)/table1.log: $(MODELS:%=input_yaml/wmap1_%.yaml) $(COMMON)
	$(call step,$(PPS) compare $(filter-out $(COMMON),$^))

$(OUT)/table2.log: $(MODELS:%=$(OUT)/wmap1_%.log)
	$(call step,$(PPS) report $(roots))

# The paper's two fixed cosmologies are the best fits of a flat P and of five free knots.
$(OUT)/cv_flat.log: input_yaml/wmap1_spline5.yaml $(COMMON)
	$(call at_best_fit_of,wmap1_flat)

$(OUT)/cv_spline.log: input_yaml/wmap1_spline5.yaml $(COMMON)
	$(call at_best_fit_of,wmap1_spline5_free)

at_best_fit_of = best="$$($(BIN)/python -c 'import cobaya_pps; \
	best = cobaya_pps.fit("input_yaml/$(1).yaml"); \
	print({name: best.params[name] for name in best.sampled if "pps" not in name})')" && \
	$(call step,$(PPS) cv $< --cosmology "$$(echo "$$best" | tail -n 1)")

$(OUT)/cv_refitted.log: input_yaml/wmap1_spline5.yaml $(COMMON)
	$(call step,$(PPS) cv $< --refit-cosmology)

$(OUT)/cv_chains.log: input_yaml/wmap1_spline5_cv.yaml $(COMMON)
	$(call step,$(PPS) cv $<)

$(OUT)/deconvolution.log: input_yaml/wmap1_deconvolution.yaml $(COMMON)
	$(call step,$(PPS) deconvolve $<)
