# Each target first installs what it needs (see scripts/setup), so on Debian 12 with Rust there is no other set-up.

OFFRAMP_TOOLS ?= $(HOME)/.cache/offramp
CARGO_TARGET_DIR ?= target
EXAMPLE ?= saxpy

export OFFRAMP_TOOLS
export OFFRAMP_LIBRARY := $(abspath $(CARGO_TARGET_DIR))/release/libomptarget.so

example := $(CARGO_TARGET_DIR)/examples-c/$(EXAMPLE)
venv := $(OFFRAMP_TOOLS)/venv/bin

# Scripts mostly have no extension, so they are told apart by their first line.
files = $(wildcard $(shell git ls-files --cached --others --exclude-standard))
scripts_for = $(shell awk 'FNR == 1 && /^.!.*$(1)/ { print FILENAME } { nextfile }' $(files))
shell_scripts = $(sort $(filter %.sh,$(files)) $(call scripts_for,sh$$))
python_scripts = $(sort $(filter %.py,$(files)) $(call scripts_for,python))

.PHONY: build run test lint bench gpu-kit setup setup-minimal
.NOTPARALLEL:

build:
	cargo build --release

run: setup-minimal build
	mkdir -p $(dir $(example))
	scripts/ompcc 22 cpu examples-c/$(EXAMPLE).c $(example)
	LD_PRELOAD=$(OFFRAMP_LIBRARY) OMP_TARGET_OFFLOAD=mandatory $(example)

test: setup build lint
	cargo test --workspace --no-fail-fast
	cargo test -p offramp --features shuttle interleavings

lint: setup
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy -p offramp --all-targets --features shuttle -- -D warnings
	HIP_PATH=/usr cargo clippy -p offramp --features hip-link -- -D warnings
	HIP_PATH=/usr cargo build -p offramp --features hip-link
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --all-targets -- -D warnings
	rustfmt --edition 2024 --check examples-rust/plan.rs
	clippy-driver --edition 2024 -D warnings --emit metadata --out-dir $(CARGO_TARGET_DIR)/examples-rust examples-rust/plan.rs
	shellcheck $(shell_scripts)
	$(venv)/ruff check --no-cache --line-length 120 $(python_scripts)
	$(venv)/ruff format --no-cache --line-length 120 --check $(python_scripts)
	$(venv)/mypy --strict --scripts-are-modules --cache-dir $(CARGO_TARGET_DIR)/mypy $(python_scripts)

bench: setup build
	benches/run

gpu-kit: setup build
	cabi-tests/kit/pack

setup:
	scripts/setup

setup-minimal:
	scripts/setup minimal

include packaging/install.mk
