PYTHON ?= python3

.PHONY: demo test lint docs coverage test-peers bench figures wheel bench-gpu clean

demo: .venv/.demo
	mkdir -p build
	.venv/bin/fastprior encode -o build/demo-targets.npz

# Compiled ahead, or each of pytest's processes would compile every kernel for itself.
test: .venv/.dev
	.venv/bin/fastprior warmup
	.venv/bin/pytest -n auto $(ARGS)

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict
	.venv/bin/lint-imports --no-cache

docs: .venv/.dev
	NO_MKDOCS_2_WARNING=1 .venv/bin/mkdocs build --strict

# Compiled CPU kernels cannot be traced. The simulator runs the CUDA ones, and what both share.
coverage: .venv/.dev
	.venv/bin/pytest -n auto --cov=fastprior --cov-report=term:skip-covered $(ARGS)

test-peers: .venv-peers/.installed
	.venv-peers/bin/pytest tests/peers $(ARGS)

bench: .venv-peers/.installed
	.venv-peers/bin/pytest bench -q --benchmark-quiet $(ARGS)

# Every table of times in the docs, from one run. Leave the machine alone meanwhile.
figures:
	mkdir -p build
	$(MAKE) bench ARGS='--rounds 3 --benchmark-max-time 0.15 --benchmark-min-rounds 3 --benchmark-json build/bench.json'
	.venv-peers/bin/python -m bench.tables build/bench.json

# TIERS='x86-64-v3' builds it for those alone.
wheel: .venv/.dev
	.venv/bin/python tools/build_wheel.py $(TIERS)

bench-gpu: .venv-peers/.installed
	.venv-peers/bin/python -m fastprior.gpu_check $(ARGS)

clean:
	rm -rf .venv .venv-peers build dist

.venv/.demo: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e .
	touch $@

.venv/.dev: .venv/.demo
	.venv/bin/pip install -q -e '.[dev]'
	touch $@

# An environment of its own: PyTorch and DALI take 6 GB and pin their own CUDA libraries.
.venv-peers/.installed: pyproject.toml Makefile
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -e '.[peers]'
	@# The tests run a few definitions of each, which need none of their requirements.
	.venv-peers/bin/pip install -q --no-deps effdet==0.4.1 insightface==2.1 pixeltable-yolox==0.4.3 yolov5==7.0.14
	@# Its own pin would take Numba back several releases.
	.venv-peers/bin/pip install -q --no-deps lsnms==0.5.0
	@# Its requirements include openvino-telemetry, and without that it sends nothing.
	.venv-peers/bin/pip install -q --no-deps openvino==2026.5.1
	@# Theirs would add a second OpenCV.
	.venv-peers/bin/pip install -q --no-deps ultralytics==8.4.190 mmdet==3.3.0 mmengine==0.10.7 mmcv-lite==2.1.0
	touch $@
