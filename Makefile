# Every target sets up what it needs. Downloads go to .cache/, and what is built to target/.
CARGO ?= cargo
TOOLS := .cache/tools/bin
PYTHON310 := .cache/python3.10/bin/python
MOCK_SOURCES := $(shell find shim-tests/mocks -type f) shim-tests/link_mocks.py
MOCK_CRATES := $(addprefix -p mock-,hsa hip cuda cudart verbs)

.PHONY: build mocks rig
.DELETE_ON_ERROR:

build:
	@scripts/need.sh build
	$(CARGO) build --release --locked

mocks: target/mocks/linked

target/mocks/linked: $(MOCK_SOURCES)
	@scripts/need.sh build
	$(CARGO) build --locked $(MOCK_CRATES)
	python3 shim-tests/link_mocks.py target/debug target/mocks
	@touch $@

rig: mocks
	@scripts/need.sh vm
	@$(MAKE) -s .cache/vm/initramfs

.cache/vm/initramfs: scripts/vm-build.sh $(wildcard shim-tests/guest/*)
	scripts/vm-build.sh

$(TOOLS)/installed: scripts/tools.txt
	@scripts/need.sh vm
	@echo "Installing from PyPI into .cache/tools:" $$(cat $<)
	python3 -m venv .cache/tools
	$(TOOLS)/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# MORI's wheels for later versions of Python need a newer glibc than Debian 12 has.
$(PYTHON310): | $(TOOLS)/installed
	$(TOOLS)/python scripts/conda_install.py .cache/python3.10 python=3.10 pip

.PRECIOUS: .cache/wheels/%/installed
.cache/wheels/%/installed: | $(PYTHON310)
	@echo "Installing from PyPI into .cache/wheels: $*"
	$(PYTHON310) -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
		--no-deps --upgrade --target $(@D) $$(echo $* | sed 's/\(.*\)-/\1==/')
	@touch $@

target/mocks/clients/%/linked: .cache/wheels/%/installed target/mocks/linked
	python3 shim-tests/link_mocks.py target/debug $(@D) $(<D)
	@touch $@

WHEELS := amd-mori-1.2.0 amd-mori-1.2.2 amd-mori-1.2.4 mooncake-transfer-engine-0.3.5 \
	mooncake-transfer-engine-0.3.14 mooncake-transfer-engine-non-cuda-0.3.13.post1 \
	mooncake-transfer-engine-rocm-0.3.14 nixl-cu12-1.5.2
clients: $(WHEELS:%=target/mocks/clients/%/linked) .cache/wheels/numpy-2.2.6/installed
