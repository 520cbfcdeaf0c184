.PHONY: bench-report bench-chart bench-compare bench-coverage test-bench-tools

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

# The README's chart. MACHINE replaces its description of the machine.
bench-chart: $(REPORT_VENV)/installed
	@$(call report_tool,$(REPORT_VENV)/bin/python,page) --output docs/speed.svg --machine "$$MACHINE" $(RESULTS)

bench-compare:
	$(if $(and $(OLD),$(NEW)),,$(error Name both runs: make bench-compare OLD=a.json NEW=b.json))
	@$(call report_tool,python3,compare) --old $(OLD) --new $(NEW) $(if $(NOISE),--noise $(NOISE))

bench-coverage: $(BUILD)/kern-bench
	@$(call report_tool,python3,untimed) include/kern $<

test-bench-tools: bench-coverage $(REPORT_VENV)/installed
	@KERN_BENCH=$(BUILD)/kern-bench $(REPORT_VENV)/bin/python -m unittest discover -s tests/bench_tools
