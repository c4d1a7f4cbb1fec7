# What the tests run on: the mocks, the guest and the clients' wheels.
MOCK_CRATES := $(addprefix -p mock-,hsa hip cuda cudart verbs)
PYTHON310 := .cache/python3.10/bin/python
CONDA_INSTALL := $(TOOLS)/python scripts/conda_install.py
WHEELS := amd-mori-1.2.0 amd-mori-1.2.2 amd-mori-1.2.4 nixl-cu12-1.5.2 \
	mooncake-transfer-engine-0.3.5 mooncake-transfer-engine-0.3.14 \
	mooncake-transfer-engine-non-cuda-0.3.13.post1 mooncake-transfer-engine-rocm-0.3.14

.PHONY: mocks planted rig clients test-tools

mocks: target/mocks/linked

target/mocks/linked: $(shell find shim-tests/mocks -type f) shim-tests/link_mocks.py | build-tools
	cargo build --locked $(MOCK_CRATES)
	python3 shim-tests/link_mocks.py target/debug target/mocks
	@touch $@

planted: | build-tools
	shim-tests/plant-offset-zero.sh target/mocks

rig: mocks
	@scripts/need.sh vm
	@$(MAKE) -s .cache/vm/initramfs

.cache/vm/initramfs: scripts/vm-build.sh $(wildcard shim-tests/guest/*)
	scripts/vm-build.sh

test-tools: $(TOOLS)/installed .cache/rocr/installed
	@scripts/need.sh test

.cache/rocr/installed: | $(TOOLS)/installed
	$(CONDA_INSTALL) $(@D) rocr-runtime=6.3.3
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

clients: $(WHEELS:%=target/mocks/clients/%/linked) .cache/wheels/numpy-2.2.6/installed

.PRECIOUS: .cache/wheels/%/installed
.cache/wheels/%/installed: | $(PYTHON310)
	@echo "Installing from PyPI into .cache/wheels: $*"
	@$(PYTHON310) -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
		--no-deps --upgrade --target $(@D) $$(echo $* | sed 's/\(.*\)-/\1==/')
	@touch $@

target/mocks/clients/%/linked: .cache/wheels/%/installed target/mocks/linked | rig
	python3 shim-tests/link_mocks.py target/debug $(@D) $(<D)
	@touch $@
