# docs/development.md describes each target.

PREFIX ?= /usr/local
ifndef VERSION
VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
endif

# The linters, the binary and the guest tests have the same flags, so that each dependency is compiled once for all.
# Nothing here keeps debug information. Not making it, and collecting garbage less often, saves a quarter of that time.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(shell go env GOFLAGS 2>/dev/null) -trimpath -gcflags=all=-dwarf=false)
build released lint unit unit-quick: export GOGC := 400

GO_BUILD = go build -ldflags '-s -w -X main.version=$(VERSION)'
SOURCES = go.mod go.sum $(shell find cmd internal boxes templates -name testdata -prune -o -type f -print 2>/dev/null)

# RUN selects guest tests. It travels in the environment, where a regexp needs no quoting.
override RUN := $(value RUN)
export RUN
MAKEFLAGS += --no-print-directory

.PHONY: agent build demo test quick deps linter images host released lint unit unit-quick unit-race unit-rest scenarios guests upgrade guests-long soak arm64 bench check-catalog install dist clean

build: agent
	$(GO_BUILD) -o bin/devbox ./cmd/devbox

agent:
	@scripts/agent

# With this rule, `make && sudo make install` needs no Go in root's PATH.
bin/devbox: $(SOURCES)
	@scripts/agent
	$(GO_BUILD) -o $@ ./cmd/devbox

demo: build
	@scripts/demo

# Installing packages and building images mostly wait for the network and the
# disk, so compiling runs beside them. Guests get the processors to themselves.
# The upgrade test takes as long as the others together, so it starts at once.
test:
	@$(MAKE) -j3 deps linter build
	@$(MAKE) -j3 unit lint images host released
	@$(MAKE) -j2 upgrade guests

quick:
	@$(MAKE) -j2 deps linter agent
	@$(MAKE) -j2 unit-quick lint

deps:
	@scripts/deps run image test

linter:
	@scripts/tool golangci-lint >/dev/null

images:
	@scripts/images bookworm >/dev/null

host:
	@scripts/host trixie >/dev/null

released:
	@scripts/released >/dev/null

lint:
	@scripts/lint

# The race detector has every dependency compiled a second time, and makes tests several times slower.
# So it is for the packages whose goroutines share data, less the exhaustive scenarios. golangci-lint runs go vet.
RACY := $(addprefix devbox/internal/,agent folder forward guest ops provision scenario tree ui)
EXHAUSTIVE := ^TestEveryCommandInEveryState|^TestRandomCommands|^TestARunLeavesNothing|^TestCheckpointsCutShort|^TestAnyChangeToTheKey|^TestRandomHistories
unit: unit-race unit-rest scenarios

# The slowest of the rest: property tests, sweeps of limits, and many runs of Ansible.
SLOW := ^TestTwoWayLosesNothing|^TestTheCacheIsClearedAtEveryCall|^TestEveryPinOutlives|^TestTwentyMachines|^TestLimits?$$|^TestTheUsersSettingsWin
unit-quick:
	go test -vet=off -skip '$(EXHAUSTIVE)|$(SLOW)' ./...

unit-race:
	CGO_ENABLED=1 go test -race -vet=off -timeout 30m -skip '$(EXHAUSTIVE)' $(RACY)

unit-rest:
	go test -vet=off -timeout 30m $(filter-out $(RACY),$(shell go list ./...))

scenarios:
	go test -vet=off -timeout 30m -run '$(EXHAUSTIVE)' ./internal/scenario

UPGRADE := ^TestUpgradeFromTheLastRelease
guests: build images host released
	@scripts/guests guests 60m "$$RUN" '^TestLong|$(UPGRADE)'

upgrade: build images released
	@scripts/guests guests 60m '$(UPGRADE)'

guests-long: build released
	@scripts/deps run image test long
	@scripts/tool powershell >/dev/null
	@scripts/tool molecule >/dev/null
	@scripts/images bookworm trixie minimal vagrant openrc bullseye selinux stale apparmor cluster >/dev/null
	@scripts/packages provisioners
	@scripts/guests guests 3h "$${RUN:-^TestLong}"

soak: build images
	@scripts/images trixie >/dev/null
	@scripts/guests guests,soak 3h "$${RUN:-Soak}"

arm64: build
	@scripts/deps run image arm64
	@scripts/images bookworm-arm64 >/dev/null
	@scripts/guests guests,arm64guest 3h "$${RUN:-Arm64}"

bench: build
	@scripts/deps run image bench
	@scripts/images bookworm vagrant >/dev/null
	@scripts/packages bench
	go build -o bin/bench ./scripts/bench
	DEVBOX_BIN="$$PWD/bin/devbox" scripts/lab bin/bench $(ARGS)

check-catalog:
	go run ./scripts/check-catalog

install: bin/devbox
	scripts/install bin/devbox "$(DESTDIR)$(PREFIX)"

dist: build
	GOOS=linux GOARCH=amd64 $(GO_BUILD) -o bin/amd64/devbox ./cmd/devbox
	GOOS=linux GOARCH=arm64 $(GO_BUILD) -o bin/arm64/devbox ./cmd/devbox
	scripts/dist '$(VERSION)' amd64 arm64

clean:
	rm -rf bin dist
