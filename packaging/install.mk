# `make install PREFIX=...` and `make dist`. Nothing that they write names the prefix, so the tree can be moved.

PREFIX ?= /usr/local
version = $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
dist_name = offramp-$(version)-linux-$(shell uname -m)
dist_directory = $(CARGO_TARGET_DIR)/dist

.PHONY: install install-built dist

install: build install-built

# This does not run cargo, which root may not have.
install-built:
	packaging/install-tree "$(CARGO_TARGET_DIR)/release" "$(DESTDIR)$(PREFIX)" $(version)

dist: build
	rm -rf "$(dist_directory)/$(dist_name)"
	packaging/install-tree "$(CARGO_TARGET_DIR)/release" "$(dist_directory)/$(dist_name)" $(version)
	tar -C "$(dist_directory)" --sort=name --owner=0 --group=0 -czf "$(dist_directory)/$(dist_name).tar.gz" $(dist_name)
	@echo "wrote $(dist_directory)/$(dist_name).tar.gz"
