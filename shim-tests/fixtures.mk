# What the tests run on: the mocks, the emulators, the real stacks, the guest and the clients' wheels.
MOCK_CRATES := $(addprefix -p mock-,hsa hip cuda cudart verbs)
PYTHON310 := .cache/python3.10/bin/python
CONDA_INSTALL := $(TOOLS)/python scripts/conda_install.py
MOONCAKE := mooncake-transfer-engine-non-cuda-0.3.13.post1
NIXL := nixl-cu12-1.5.2
WHEELS := amd-mori-1.2.0 amd-mori-1.2.2 amd-mori-1.2.4 $(NIXL) $(MOONCAKE) \
	mooncake-transfer-engine-0.3.5 mooncake-transfer-engine-0.3.14 mooncake-transfer-engine-rocm-0.3.14 uccl-0.1.1

.PHONY: mocks emulators stacks planted rig clients test-tools

mocks: target/mocks/linked

target/mocks/linked: $(shell find shim-tests/mocks -type f) shim-tests/link_mocks.py | build-tools
	cargo build --locked $(MOCK_CRATES)
	python3 shim-tests/link_mocks.py target/debug target/mocks
	@touch $@

emulators: target/emulators/libamdgpu.so target/emulators/libuverbs.so target/emulators/trees

.SECONDEXPANSION:
target/emulators/lib%.so: $$(wildcard shim-tests/emulators/*.[ch] shim-tests/emulators/$$*/*) shim-tests/mocks/stay_last.c
	@scripts/need.sh emulators
	@# KFD's header looks for libdrm's under this name.
	@mkdir -p $(@D)/include && ln -sfn /usr/include/libdrm $(@D)/include/drm
	$(CC) -shared -fPIC -O2 -Wall -Werror -D_GNU_SOURCE -U_FORTIFY_SOURCE -fvisibility=hidden -fno-strict-aliasing \
		-I $(@D)/include -o $@ $(filter %.c,$^)

target/emulators/trees: shim-tests/emulators/write_trees.py
	rm -rf $@
	python3 $< $@

stacks: emulators mocks $(addprefix .cache/,$(addsuffix /installed,rocm-6.0.2 rocm-6.3.3 rdma-core-28 rdma-core-65))

# Each ROCm's `installed` holds its version.
.cache/rocm-6.3.3/installed: | $(TOOLS)/installed
	$(CONDA_INSTALL) $(@D) rocr-runtime=6.3.3 hip-runtime-amd=6.3.3
	@echo 6.3.3 >$@

# The emulator does not know HIP 6.0's copy kernels, so the mock HIP runs on this one.
.cache/rocm-6.0.2/installed: | $(TOOLS)/installed
	$(CONDA_INSTALL) $(@D) rocr-runtime=6.0.2
	@echo 6.0.2 >$@

.cache/rdma-core-%/installed: | $(TOOLS)/installed
	$(CONDA_INSTALL) $(@D) rdma-core=$*
	@touch $@

# Debian's builds move with their suites. To get newer ones, remove these folders.
PACKAGES_experimental := libamdhip64-7 libhsa-runtime64-1
PACKAGES_sid := libamdhip64-6
PACKAGES_trixie := libucx-dev libhsa-runtime-dev
.cache/rocm-%/installed:
	scripts/debian-unpack.sh $(@D) $* $(PACKAGES_$*)
	@cd $(@D)/lib && ln -sf libamdhip64.so.? libamdhip64.so
	@sed -n 's/^libhsa-runtime64-1\t\([0-9.]*\).*/\1/p' $(@D)/packages >$@

# It runs on that suite's glibc, so what its libraries need of glibc cannot be resolved here.
target/ucx_transfer: shim-tests/stacks/ucx_transfer.c .cache/rocm-trixie/installed
	$(CC) -O1 -Wall -Werror -D_GNU_SOURCE -idirafter .cache/rocm-trixie/include -o $@ $< -Wl,--allow-shlib-undefined \
		$(addprefix .cache/rocm-trixie/lib/,libuct.so libucs.so libhsa-runtime64.so.1)

planted: | build-tools
	shim-tests/plant-offset-zero.sh target/mocks

rig: mocks
	@scripts/need.sh vm
	@$(MAKE) -s .cache/vm/initramfs

.cache/vm/initramfs: scripts/vm-build.sh $(wildcard shim-tests/guest/*)
	scripts/vm-build.sh

test-tools: $(TOOLS)/installed .cache/checkers/installed .cache/prometheus/usr/bin/promtool
	@scripts/need.sh test

.cache/checkers/installed: | $(TOOLS)/installed
	$(CONDA_INSTALL) $(@D) actionlint=1.7.12 cargo-deny=0.19.0
	@touch $@

# Unpacked, since installing the package would start a server.
.cache/prometheus/usr/bin/promtool:
	@echo "Downloading into .cache/prometheus: prometheus"
	mkdir -p .cache/prometheus
	[ "$$(id -u)" != 0 ] || apt-get update -qq
	cd .cache/prometheus && apt-get download -qq -o APT::Sandbox::User=root prometheus && dpkg-deb -x *.deb . && rm *.deb

.cache/libibverbs-aarch64/installed:
	ARCHITECTURE=arm64 scripts/debian-unpack.sh $(@D) bookworm libibverbs1
	@touch $@

.cache/glibc-2.28/installed: | $(TOOLS)/installed
	$(CONDA_INSTALL) $(@D) sysroot_linux-64=2.28 libgcc=14
	@touch $@

.cache/rust-aarch64/installed: | $(TOOLS)/installed
	$(CONDA_INSTALL) $(@D) rust=1.94 rust-std-aarch64-unknown-linux-gnu=1.94
	@touch $@

# MORI's wheels for later versions of Python need a newer glibc than Debian 12 has.
$(PYTHON310): | $(TOOLS)/installed
	$(CONDA_INSTALL) .cache/python3.10 python=3.10 pip

.cache/python3.12/bin/python: | $(TOOLS)/installed
	$(CONDA_INSTALL) .cache/python3.12 python=3.12 pip

clients: $(WHEELS:%=target/mocks/clients/%/linked) .cache/wheels/numpy-2.2.6/installed

.PRECIOUS: .cache/wheels/%/installed
WHEELS_PYTHON = $(PYTHON310)
.cache/wheels/uccl-%/installed: WHEELS_PYTHON = .cache/python3.12/bin/python
.cache/wheels/uccl-0.1.1/installed: | .cache/python3.12/bin/python
.cache/wheels/%/installed: | $(PYTHON310)
	@echo "Installing from PyPI into .cache/wheels: $*"
	@$(WHEELS_PYTHON) -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
		--no-deps --upgrade --target $(@D) $$(echo $* | sed 's/\(.*\)-/\1==/')
	@touch $@

target/mocks/clients/%/linked: .cache/wheels/%/installed target/mocks/linked | rig
	python3 shim-tests/link_mocks.py target/debug $(@D) $(<D)
	@touch $@
