PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo demo-stack test test-all test-soak triton test-frameworks lint bench docs lock

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[infra,bert,serve,onnx,tensorboard,dev]'
	touch $@

demo: install
	$(BIN)/rankyard train --task mlm --data examples/demo.txt --model google/bert_uncased_L-2_H-128_A-2 \
		--nodes 2 --max-steps 60 --learning-rate 5e-4 --name demo

demo-stack: install
	@$(BIN)/python -m tests.demo_stack

# Whole files go to a worker, as a file's tests share a stack. They start thousands of processes, each of which would
# compile rankyard again where PYTHONDONTWRITEBYTECODE is set.
PYTEST := $(BIN)/python -m compileall -q components runner && \
	$(BIN)/python -m pytest --dist loadfile --no-loadscope-reorder --durations 15

test: install
	$(PYTEST) --numprocesses 2 -m 'not slow and not soak' $(ARGS)

# Much of the time is waiting, hence more workers than cores.
test-all: install
	$(PYTEST) --numprocesses 4 -m 'not soak' $(ARGS)

test-soak: install
	$(PYTEST) --numprocesses 2 -m soak $(ARGS)

# The default GPU image's Triton, for the kernels' tests. It is kept out of .venv, where every start of torch would load it.
triton: build/triton/installed

build/triton/installed: .venv/installed
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target build/triton triton==3.7.1
	touch $@

# Lightning, TensorFlow, JAX and Dask are large, so they have an environment of their own, on top of .venv's packages.
FRAMEWORKS := build/frameworks
SITE := -c 'import site; print(site.getsitepackages()[0])'

$(FRAMEWORKS)/installed: .venv/installed tests/frameworks/extra/image/requirements.txt
	$(BIN)/python -m venv $(FRAMEWORKS)
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" > "$$($(FRAMEWORKS)/bin/python $(SITE))/base.pth"
	$(FRAMEWORKS)/bin/python -m pip install --quiet --constraint constraints.txt \
		--requirement tests/frameworks/extra/image/requirements.txt
	touch $@

test-frameworks: $(FRAMEWORKS)/installed
	VIRTUAL_ENV="$(CURDIR)/$(FRAMEWORKS)" PATH="$(CURDIR)/$(FRAMEWORKS)/bin:$(CURDIR)/$(BIN):$$PATH" \
		$(BIN)/python -m pytest tests/frameworks/extra $(ARGS)

# mypy cannot follow the editable install's mapping of folders to packages, so links show it.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/rankyard
	ln -sfn ../../../components build/typing/rankyard/components
	ln -sfn ../../../runner build/typing/rankyard/runner
	$(BIN)/mypy -p rankyard.components -p rankyard.runner
	$(BIN)/lint-imports

# DATA is a folder of the data sets in docs/benchmarks.md. Without it, speed is timed on made-up data and quality is skipped.
bench: install
	@status=0; \
	$(BIN)/python -m benchmarks.trainer $(if $(DATA),--data "$(DATA)") || status=1; \
	$(BIN)/python -m benchmarks.inference $(if $(DATA),--data "$(DATA)") || status=1; \
	$(BIN)/python -m benchmarks.inference $(if $(DATA),--data "$(DATA)") --avx2 --only minilm || status=1; \
	$(if $(DATA),$(BIN)/python -m benchmarks.search --data "$(DATA)" || status=1;) \
	$(BIN)/python -m benchmarks.serve || status=1; \
	$(BIN)/python -m benchmarks.elastic || status=1; \
	$(BIN)/python -m benchmarks.sampling || status=1; \
	$(BIN)/python -m benchmarks.client || status=1; \
	$(BIN)/python -m benchmarks.workspace || status=1; \
	$(BIN)/python -m benchmarks.listing || status=1; \
	$(BIN)/python -m benchmarks.startup || status=1; \
	exit $$status

docs: install
	$(BIN)/python -m tests.support.reference
	$(BIN)/python -m rankyard.runner.project.schema

# Without local versions such as +cpu, and without the CUDA libraries, which torch pins itself.
lock: install
	$(BIN)/python -m pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton)' | sed 's/+.*//' > constraints.txt
