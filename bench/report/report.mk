.PHONY: bench-report bench-record bench-figures bench-chart bench-compare bench-coverage test-bench-tools

REPORT_VENV := $(BUILD)/report-venv
report_tool = PYTHONPATH=bench $1 -B -m report.$2

$(REPORT_VENV)/installed: bench/report/requirements.txt
	$(call step,PIP) python3 -m venv $(@D) && $(@D)/bin/pip install --quiet --disable-pip-version-check -r $< && touch $@

# The default is whatever `make bench` has left. If that is nothing, or it is a goal too, it runs first.
ifndef RESULTS
RESULTS := $(BUILD)/bench/*.json
bench-report bench-chart: $(if $(wildcard $(RESULTS)),$(filter bench,$(MAKECMDGOALS)),bench)
endif

bench-report: $(REPORT_VENV)/installed
	@$(call report_tool,$(REPORT_VENV)/bin/python,page) --output $(BUILD)/bench/report.html $(RESULTS)

# Runs every case RUNS times with all peers, on the tier KERN_ISA and on THREADS threads, and saves the medians in
# bench/results. MACHINE describes the machine. OpenBLAS is held to AVX2 here, and the other peers by kern-bench.
RUNS    ?= 1
THREADS ?= 1
RAW_RUNS = $(patsubst %,$(BUILD)/record/$(or $(KERN_ISA),native)-$(THREADS)-run-%.json,$(shell seq $(RUNS)))
bench-record: $(BUILD)/kern-bench $(ADAPTERS_$(ARCH))
	@mkdir -p $(BUILD)/record
	for json in $(RAW_RUNS); do $(if $(filter avx2,$(KERN_ISA)),OPENBLAS_CORETYPE=Haswell) $< --all \
		--threads $(THREADS) $(if $(LOGS),--logs '$(LOGS)') --json $$json || exit; done
	@$(call report_tool,python3,record) --folder bench/results --machine "$$MACHINE" \
		--compiler "$$($(CC) --version | head -1)" $(RAW_RUNS)

# The manual's tables and its chart, from bench/results. tests/bench_tools fails if they are stale.
bench-figures:
	@$(call report_tool,python3,figures) --folder bench/results README.md docs/benchmarks.md
	@$(MAKE) bench-chart RESULTS=bench/results/avx512-1.json MACHINE=

# MACHINE replaces the chart's description of the machine.
bench-chart: $(REPORT_VENV)/installed
	@$(call report_tool,$(REPORT_VENV)/bin/python,page) --output docs/speed.svg --machine "$$MACHINE" $(RESULTS)

bench-compare:
	$(if $(and $(OLD),$(NEW)),,$(error Name both runs: make bench-compare OLD=a.json NEW=b.json))
	@$(call report_tool,python3,compare) --old $(OLD) --new $(NEW) $(if $(NOISE),--noise $(NOISE))

bench-coverage: $(BUILD)/kern-bench
	@$(call report_tool,python3,untimed) include/kern $<

test-bench-tools: bench-coverage $(REPORT_VENV)/installed
	@KERN_BENCH=$(BUILD)/kern-bench $(REPORT_VENV)/bin/python -m unittest discover -s tests/bench_tools
