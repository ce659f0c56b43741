# Programs that the tests and the benchmark need come from PATH, or from
# conda-forge into .tools when micromamba is there.
TOOLS := $(CURDIR)/.tools
export PATH := $(TOOLS)/lint/bin:$(PATH):$(TOOLS)/servers/bin
export AWS_EC2_METADATA_DISABLED := true

VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
FUZZTIME  ?= 2m
LDFLAGS   := -s -w -X main.version=$(VERSION)

# $(call provide,FOLDER,PROGRAMS,PACKAGES,WHAT HAPPENS WITHOUT)
define provide
	@missing=; for program in $(2); do \
		command -v $$program >/dev/null || [ -x "$(TOOLS)/$(1)/bin/$$program" ] || missing="$$missing $$program"; \
	done; \
	if [ -z "$$missing" ]; then :; \
	elif command -v micromamba >/dev/null; then micromamba create -y -q -p "$(TOOLS)/$(1)" --override-channels -c conda-forge $(3); \
	else echo "Not found:$$missing, and no micromamba to install from. $(4)"; fi
endef

.PHONY: build test race lint torture fuzz bench dist servers clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags "$(LDFLAGS)" -o graftbox ./cmd/graftbox

servers:
	$(call provide,servers,valkey-server minio,valkey-server minio-server,The tests that need them are SKIPPED.)

test: servers
	go test ./...

race: servers
	go test -race -short ./...

lint:
	$(call provide,lint,golangci-lint,golangci-lint=2.12,Install it to lint.)
	go vet ./... && golangci-lint run ./...
	cd bench && go vet ./... && golangci-lint run ./...

torture: servers
	GRAFTBOX_TORTURE=1 go test -p 1 -count 1 -timeout 2h ./...
	$(MAKE) fuzz

fuzz:
	@for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s $$package || exit 1; \
		done; \
	done

bench: servers
	$(call provide,peers,postgres,postgresql,River is SKIPPED.)
	cd bench && go run . $(ARGS)

dist:
	@for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=graftbox_$(VERSION)_$${os}_$${arch}; \
		echo "dist/$$name.tar.gz"; \
		mkdir -p dist/$$name && cp -R README.md CHANGELOG.md docs dist/$$name/ && \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -ldflags "$(LDFLAGS)" -o dist/$$name/graftbox ./cmd/graftbox && \
		tar -C dist -czf dist/$$name.tar.gz $$name && rm -r dist/$$name || exit 1; \
	done

clean:
	rm -rf dist graftbox
