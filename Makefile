# Every target sets up what it needs. Downloads go to .cache/, and what is built to target/.
PREFIX ?= /usr/local
TOOLS := .cache/tools/bin

.PHONY: build build-debug install dist dist-native clean
.DELETE_ON_ERROR:
.NOTPARALLEL:

build: build-tools
	cargo build-product

build-debug: build-tools
	cargo build-debug-product

install: build
	scripts/install.sh target/release "$(DESTDIR)$(PREFIX)"

dist-native: build-tools $(TOOLS)/installed
	scripts/dist.sh

dist: dist-native
ifeq ($(shell uname -m),x86_64)
	@scripts/need.sh aarch64
	@$(MAKE) -s .cache/rust-aarch64/installed .cache/libibverbs-aarch64/installed
	scripts/dist.sh aarch64
endif

clean:
	rm -rf target dist

.PHONY: build-tools
build-tools:
	@scripts/need.sh build
	@scripts/check-build-tools.sh

$(TOOLS)/installed: scripts/tools.txt
	@scripts/need.sh python
	@echo "Installing from PyPI into .cache/tools:" $$(cat $<)
	python3 -m venv .cache/tools
	$(TOOLS)/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

include shim-tests/fixtures/fixtures.mk shim-tests/suites/suites.mk
