# The tests, the demo and the benchmarks. docs/contributing.md describes each target.
# These targets test the release build, and make every fixture first. Without TEST_PRODUCT, as in a
# bare `cargo test`, each test has make bring the debug build and its own fixtures up to date.
export TEST_PRODUCT ?= target/release
# With no -p, which would pick other features of the dependencies and so build them again.
TEST := cargo test --locked
# Mooncake 0.3.5 pins 2 GiB in each rank, and the scale test runs 16 ranks.
CLIENT_VM := VM_MEMORY=8G scripts/vm.sh
PYTEST := $(TOOLS)/python -m pytest -v --tb=short -p no:cacheprovider
HARNESS_PYTHON := env PYTHONPATH=shim-tests/harness/python $(PYTHON310)
LOOPBACK_ONLY := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' -
KIT := target/gpu-kit
SERVING_WITH_MOONCAKE := build planted model namespace-tools .cache/frameworks/installed .cache/wheels/cp312/$(MOONCAKE)/installed \
	target/mocks/clients/cp312/$(MOONCAKE)/linked
# Prints where cargo has built the test program of this name.
test_program = $(TEST) --test $(1) --no-run --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*deps\/$(1)-[^"]*\)".*/\1/p'

.PHONY: demo check test test-full style lint test-quick test-debug test-vm test-clients test-packages
.PHONY: namespace-tools demo-serving test-serving test-serving-mooncake test-frameworks test-ray test-slurm test-torchrun
.PHONY: quick-fixtures test-stacks test-debian-stacks test-old-glibc test-aarch64 test-soak mutants gpu-kit test-gpu bench bench-vm bench-vmm bench-check
.PHONY: bench-bandwidth bench-cluster bench-passive bench-status

demo: build rig target/mocks/clients/amd-mori-1.2.2/linked
	@scripts/vm.sh $(HARNESS_PYTHON) shim-tests/suites/demo/demo.py

namespace-tools:
	@scripts/need.sh vm

demo-serving: $(SERVING_WITH_MOONCAKE)
	@PYTHONPATH=shim-tests/harness/python python3 shim-tests/suites/demo/serve_a_model.py

# These modules start whole nodes or clusters many times over, or race for long. test-quick runs them.
SLOW_MODULES := rails cluster clients machines loopback bandwidth released baseline replay experiments fabric untested concurrency

check: style
	env -u TEST_PRODUCT $(TEST) --quiet -- $(SLOW_MODULES:%=--skip %::)

TEST_PARTS := lint test-quick test-debug test-stacks test-vm test-clients test-serving-mooncake test-packages test-old-glibc

test:
	@MAKE=$(MAKE) shim-tests/harness/timed-make.sh $(TEST_PARTS)

test-full:
	@MAKE=$(MAKE) shim-tests/harness/timed-make.sh $(TEST_PARTS) test-debian-stacks test-serving test-frameworks \
		test-ray test-slurm test-torchrun test-soak test-aarch64 mutants

style: build-tools $(TOOLS)/installed
	cargo fmt --all --check
	$(TOOLS)/ruff format --check .
	$(TOOLS)/ruff check .
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --test guest --test gpu --test providers --test bench -- -D warnings

lint: style test-tools
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps --document-private-items --workspace --exclude cli
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps -p cli
	.cache/checkers/bin/cargo-deny --locked --workspace check licenses
	.cache/checkers/bin/actionlint .github/workflows/*.yml
	$(TOOLS)/python -m kubernetes_validate --strict examples/deploy/*.yaml
	shellcheck .ci/run shim-tests/fixtures/guest/init $$(find examples scripts shim-tests -name '*.sh' -o -name '*.sbatch')
	$(TOOLS)/python -m mypy

quick-fixtures: build mocks emulators planted test-tools .cache/rocm-6.3.3/installed

test-quick: quick-fixtures
	$(TEST)

test-debug: quick-fixtures build-debug
	TEST_PRODUCT=target/debug $(TEST) --test quick

# $(call on_real_rocm,NAME) runs the ROCm tests on the runtime in .cache/rocm-NAME.
define on_real_rocm
@echo "== The real ROCr $$(cat .cache/rocm-$(1)/installed), on the emulated amdgpu"
TEST_ROCM=$(1) $(TEST) --test quick -- rocm_conformance:: rocm:: rocm_vmm:: mapping_table:: stale_ transfers:: refusals:: repair:: properties::
endef

# $(call endings_in_the_guest,NAME) ends regions on that runtime and on soft-RoCE, by both hooks.
endings_in_the_guest = VM_TIMEOUT=1200 scripts/vm.sh env TEST_PRODUCT=$(TEST_PRODUCT) TEST_ROCM=$(1) "$$($(call test_program,guest))" --test-threads 1 stale_endings::

PROVIDER_CLIENTS := $(patsubst %,target/mocks/clients/%/linked,$(NIXL) amd-mori-1.2.0 amd-mori-1.2.2)

test-stacks: quick-fixtures stacks rig $(PROVIDER_CLIENTS) target/mocks/clients/$(MOONCAKE)/linked
	$(call on_real_rocm,6.0.2)
	$(call on_real_rocm,6.3.3)
	TEST_ROCM=6.3.3 $(TEST) --test providers
	$(call endings_in_the_guest,6.3.3)
	VM_ROCM=6.3.3 VM_TIMEOUT=1500 scripts/vm.sh $(PYTEST) shim-tests/suites/stacks/test_mooncake.py shim-tests/suites/stacks/test_command.py

test-debian-stacks: quick-fixtures stacks rig $(PROVIDER_CLIENTS) target/ucx_transfer \
		.cache/rocm-sid/installed .cache/rocm-experimental/installed
	$(call on_real_rocm,sid)
	$(call on_real_rocm,experimental)
	@# The command starts itself again, which it cannot do through that suite's loader. test-stacks runs it.
	TEST_ROCM=experimental $(TEST) --test providers -- --skip doctor:: --skip efa::
	$(call endings_in_the_guest,experimental)
	VM_ROCM=experimental scripts/vm.sh $(PYTEST) shim-tests/suites/debian-stacks/test_mori.py shim-tests/suites/stacks/test_command.py
	VM_ROCM=trixie scripts/vm.sh $(PYTEST) shim-tests/suites/debian-stacks/test_ucx.py

test-vm: build rig planted test-tools .cache/rdma-core-65/installed
	VM_TIMEOUT=1500 scripts/vm.sh env TEST_PRODUCT=$(TEST_PRODUCT) "$$($(call test_program,guest))" --test-threads 1
	$(PYTEST) shim-tests/suites/vm

test-clients: build rig planted clients test-tools
	VM_TIMEOUT=1800 $(CLIENT_VM) $(PYTEST) shim-tests/suites/clients

test-serving: $(SERVING_WITH_MOONCAKE) test-tools frameworks .cache/glibc-trixie/installed
	$(PYTEST) shim-tests/suites/serving

# This is the part of test-serving that `make test` has time for.
test-serving-mooncake: $(SERVING_WITH_MOONCAKE) test-tools
	$(PYTEST) shim-tests/suites/serving -k 'EachTransport and mooncake'

test-frameworks: build rig planted test-tools frameworks
	VM_ROCM=experimental VM_TIMEOUT=7200 $(CLIENT_VM) $(PYTEST) shim-tests/suites/frameworks

test-ray: build mocks test-tools namespace-tools .cache/frameworks/installed
	$(LOOPBACK_ONLY) $(PYTEST) shim-tests/suites/ray

test-slurm: build rig test-tools .cache/slurm/installed
	scripts/vm.sh $(PYTEST) shim-tests/suites/launchers/test_slurm.py

test-torchrun: build mocks test-tools namespace-tools .cache/frameworks/installed
	$(LOOPBACK_ONLY) $(PYTEST) shim-tests/suites/launchers/test_torchrun.py

test-packages: dist-native build rig test-tools
	$(PYTEST) --numprocesses 2 shim-tests/suites/packages

test-old-glibc: dist-native mocks .cache/glibc-2.28/installed
	shim-tests/suites/old-glibc/run.sh

test-aarch64: dist test-tools
	shim-tests/suites/aarch64/run.sh
	$(PYTEST) shim-tests/suites/aarch64

# A million property cases, 10,000 forks among registering threads in each set-up, a million rounds
# of ending regions on each vendor's mock, and a million VMM registrations on each of two real runtimes.
test-soak: build mocks planted stacks .cache/rocm-experimental/installed
	TEST_EFFORT=500 $(TEST) --test quick --test command -- exactly_the_callers_bytes threads_register stale_races however_a_trace_is_damaged
	TEST_EFFORT=500 TEST_ROCM=6.3.3 $(TEST) --test quick -- while_another_thread_maps
	TEST_EFFORT=25 TEST_ROCM=6.3.3 $(TEST) --test quick -- stale_races
	TEST_EFFORT=500 TEST_ROCM=experimental $(TEST) --test quick -- while_another_thread_maps

# OPTIONS go to cargo-mutants. With --iterate, it leaves out the mutants that earlier runs have killed.
mutants: mocks emulators planted test-tools .cache/rocm-6.3.3/installed
	shim-tests/suites/mutants/run.sh "$$($(call test_program,quick))" $(OPTIONS)

# Everything that a GPU machine needs, so that it can do without a compiler.
gpu-kit: build mocks
	mkdir -p $(KIT)/null
	cp -r target/mocks/verbs target/mocks/libioctl_spy.so target/mocks/libmock_host.so $(addprefix target/release/,dmabuf-shim dmabuf-shim-loopback *.so) $(KIT)
	strip -o $(KIT)/gpu "$$($(call test_program,gpu))"
	$(CC) -O2 -D_GNU_SOURCE -rdynamic -o $(KIT)/cost shim-tests/suites/bench/cost.c -ldl
	$(CC) -O2 -shared -fPIC -Wl,--default-symver,-soname,libibverbs.so.1 -o $(KIT)/null/libibverbs.so.1 shim-tests/suites/bench/null_verbs.c
	$(CC) -shared -o $(KIT)/libempty.so -x c /dev/null

test-gpu: gpu-kit
	shim-tests/suites/gpu/run.sh

bench: gpu-kit
	python3 shim-tests/suites/bench/report.py
	@$(MAKE) --no-print-directory bench-check bench-passive bench-status bench-vmm bench-vm bench-bandwidth bench-cluster

# BASELINE may name the command of another release, which then runs in turn with this one.
bench-check: build mocks
	python3 shim-tests/suites/bench/check_cost.py target/release/dmabuf-shim $(BASELINE)

bench-passive: build mocks
	PYTHONPATH=shim-tests/harness/python python3 shim-tests/suites/bench/passive_cost.py target/release/dmabuf-shim

bench-status: build mocks
	python3 shim-tests/suites/bench/status_cost.py target/release/dmabuf-shim

bench-bandwidth: build rig test-tools
	scripts/vm.sh $(HARNESS_PYTHON) shim-tests/suites/bench/bandwidth.py target/release/dmabuf-shim

bench-cluster: build mocks
	python3 shim-tests/suites/bench/cluster_scale.py target/release/dmabuf-shim

bench-vmm: quick-fixtures stacks
	TEST_ROCM=6.3.3 $(TEST) --test bench -- --nocapture

bench-vm: build rig clients
	cargo build --locked -p shim-tests --bin guest-costs
	mkdir -p target/mocks/interposer
	$(CC) -O2 -shared -fPIC -D_GNU_SOURCE -o target/mocks/interposer/libminimal_interposer.so \
		shim-tests/suites/bench/minimal_interposer.c target/mocks/cuda/libcuda.so.1 -libverbs
	scripts/vm.sh target/release/dmabuf-shim run -- target/debug/guest-costs
	VM_TIMEOUT=3000 $(CLIENT_VM) $(HARNESS_PYTHON) shim-tests/suites/bench/bench_registration.py
