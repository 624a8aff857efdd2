PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH):$(abspath .tools/bin)

.PHONY: demo test lint format nats-server

demo: $(VENV)/.installed nats-server
	@$(BIN)/halfhalt demo

test: $(VENV)/.installed-dev nats-server
	$(BIN)/pytest -q -n 4 --dist worksteal

.PHONY: test-go
test-go: $(VENV)/.installed nats-server
	@cd clients/go && ! gofmt -l . | sed 's/^/needs gofmt: /' | grep .
	cd clients/go && go vet ./... && go test -race -count=1 ./...

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

nats-server:
	@scripts/get-nats-server .tools/bin

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e .
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

.PHONY: test-install
test-install: nats-server
	PYTHON=$(PYTHON) scripts/check-install

# CAMEL pins an older pydantic than the other frameworks accept, so it has an environment of its own.
ADAPTERS := $(shell find emitter/halfhalt/adapters -name '*.py')
CAMEL := $(filter emitter/halfhalt/adapters/camel%,$(ADAPTERS))
NEEDS_adapters := -e '.[amplifier,anthropic,langchain,openai,openai-agents,pydantic-ai,stamina,tenacity]' \
	'fastmcp-slim[client]' langchain-anthropic langchain-openai opentelemetry-sdk
NEEDS_camel := -e '.[camel]' anthropic

.PHONY: test-adapters
test-adapters: .venv-adapters/.frameworks .venv-camel/.frameworks nats-server test-go
	.venv-adapters/bin/pytest -q tests/adapters
	.venv-camel/bin/pytest -q tests/adapters
	@.venv-adapters/bin/mypy --cache-dir .venv-adapters/mypy $(filter-out $(CAMEL),$(ADAPTERS))
	@.venv-camel/bin/mypy --cache-dir .venv-camel/mypy $(CAMEL)

# The further environments are made by uv, which is much quicker than pip. It leaves compiling to the first import.
UV := .tools/uv/bin/uv
export UV_SYSTEM_CERTS ?= true
export UV_PYTHON_DOWNLOADS ?= never
unexport PYTHONDONTWRITEBYTECODE

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install -q --disable-pip-version-check -c constraints.txt uv

.venv-%/.frameworks: pyproject.toml constraints.txt tests/constraints/%.txt | $(UV)
	$(UV) venv -q --clear --python $(PYTHON) $(@D)
	$(UV) pip install -q --python $(@D) -c constraints.txt -c tests/constraints/$*.txt \
		$(NEEDS_$*) hypothesis mypy pytest pytest-asyncio pytest-timeout
	@touch $@

.PHONY: bench bench-smoke bench-breaker bench-dashboard
NEEDS_bench := -e '.[bench]'
bench: .venv-bench/.frameworks .tools/newer/nats-server  # 2.9 does not compress its streams
	@PATH="$(abspath .tools/newer):$$PATH" .venv-bench/bin/python -m bench

bench-smoke: .venv-bench/.frameworks nats-server
	.venv-bench/bin/python -m bench --smoke

bench-breaker: .venv-bench/.frameworks nats-server
	.venv-bench/bin/python bench/breaker.py --repeat 3 --plot docs/breaker.png

bench-dashboard: .venv-browser/.frameworks nats-server
	.venv-browser/bin/python -m bench.dashboard

.PHONY: test-recipes
NEEDS_recipes := -e . fastapi gunicorn huey pytest-xdist uvicorn
test-recipes: .venv-recipes/.frameworks nats-server
	.venv-recipes/bin/pytest -q tests/recipes

.PHONY: test-docs
test-docs: .venv-recipes/.frameworks nats-server .tools/bin/nats  # that environment has the recipes' servers
	.venv-recipes/bin/pytest -q -n 3 tests/docs

.PHONY: test-lowest
test-lowest: $(UV) nats-server
	UV=$(UV) PYTHON=$(PYTHON) scripts/test-lowest $(SETS)

.PHONY: test-clients
NEEDS_clients := -e . anthropic azure-core botocore google-api-python-client google-genai grpcio httpx huggingface-hub \
	langchain langchain-google-genai openai pydantic-ai-slim pygithub requests slack-sdk stripe tenacity urllib3
test-clients: .venv-clients/.frameworks
	.venv-clients/bin/pytest -q tests/clients

.PHONY: test-hosts
NEEDS_hosts := -e . anyio celery attrs django eventlet gevent gunicorn numpy pydantic trio uvloop werkzeug
test-hosts: .venv-hosts/.frameworks nats-server
	.venv-hosts/bin/pytest -q tests/hosts

.PHONY: test-guard
NEEDS_guard := -e . agent-framework-core crewai google-adk llama-index-core smolagents strands-agents
test-guard: .venv-guard/.frameworks
	.venv-guard/bin/pytest -q -W ignore::DeprecationWarning tests/guard

# These frameworks need older msgspec, rich and OpenTelemetry than constraints.txt has, so their own file pins everything.
.venv-guard/.frameworks: pyproject.toml tests/constraints/guard.txt | $(UV)
	$(UV) venv -q --clear --python $(PYTHON) $(@D)
	$(UV) pip install -q --python $(@D) -c tests/constraints/guard.txt \
		$(NEEDS_guard) hypothesis pytest pytest-asyncio pytest-timeout
	@touch $@

CLAUDE_CODE := 2.1.358
.PHONY: test-claude-code
test-claude-code: $(VENV)/.installed-dev nats-server .tools/claude-code/.$(CLAUDE_CODE)
	$(BIN)/pytest -q -n 2 tests/claude_code

CODEX := 0.177.3
GEMINI := 0.72.0
CLIS := .tools/claude-code/.$(CLAUDE_CODE) .tools/codex/.$(CODEX) .tools/gemini/.$(GEMINI)
.PHONY: test-coding-clis
test-coding-clis: $(VENV)/.installed-dev nats-server $(CLIS)
	$(BIN)/pytest -q -n 2 tests/coding_clis

NPM_INSTALL = npm install --prefix $(@D) --no-save --no-package-lock --no-audit --no-fund
.tools/claude-code/.$(CLAUDE_CODE):
	$(NPM_INSTALL) @anthropic-ai/claude-code@$(CLAUDE_CODE)
	@touch $@

.tools/codex/.$(CODEX):
	$(NPM_INSTALL) @openai/codex@$(CODEX)
	@touch $@

.tools/gemini/.$(GEMINI):
	$(NPM_INSTALL) @google/gemini-cli@$(GEMINI)
	@touch $@

.PHONY: test-otlp
test-otlp: .venv-bench/.frameworks nats-server  # that environment has OpenTelemetry's exporter
	.venv-bench/bin/pytest -q tests/otlp

OPENCODE := 1.19.5
AI_SDK := 7.1.5
.PHONY: test-gateway-clients
test-gateway-clients: $(VENV)/.installed-dev .venv-clients/.frameworks nats-server .tools/claude-code/.$(CLAUDE_CODE) \
		.tools/codex/.$(CODEX) .tools/opencode/.$(OPENCODE) .tools/ai-sdk/.$(AI_SDK)
	$(BIN)/pytest -q -n 3 tests/gateway_clients

.tools/opencode/.$(OPENCODE):
	$(NPM_INSTALL) opencode-ai@$(OPENCODE)
	@touch $@

.tools/ai-sdk/.$(AI_SDK):
	$(NPM_INSTALL) ai@$(AI_SDK) @ai-sdk/openai@4.0.133 @ai-sdk/anthropic@4.0.119 zod@4.6.7
	@touch $@

PORTKEY := 1.15.2
.PHONY: bench-gateway
bench-gateway: .venv-bench/.frameworks nats-server .tools/portkey/.$(PORTKEY)
	.venv-bench/bin/python -m bench.gateway $(FLAGS)

.tools/portkey/.$(PORTKEY):
	$(NPM_INSTALL) --ignore-scripts @portkey-ai/gateway@$(PORTKEY)
	@touch $@

.PHONY: test-deploy
NEEDS_deploy := -e . kubernetes-validate
test-deploy: .venv-deploy/.frameworks nats-server .tools/bin/promtool .tools/bin/nats .tools/newer/nats-server
	PATH="$(abspath .venv-deploy/bin):$$PATH" pytest -q tests/access tests/deploy
	PATH="$(abspath .tools/newer):$(abspath .venv-deploy/bin):$$PATH" pytest -q tests/access tests/deploy tests/processor/test_streams.py

.tools/newer/nats-server:  # of the release that the files in deploy/ name
	GOBIN=$(abspath $(@D)) go install github.com/nats-io/nats-server/v2@v2.15.3

.tools/bin/nats:
	GOBIN=$(abspath $(@D)) go install github.com/nats-io/natscli/nats@v0.5.0

.tools/bin/promtool:
	scripts/get-from-debian $(@D) prometheus prometheus promtool

.PHONY: test-chaos
# The cluster is of the release that deploy/ names: on 2.9, a killed node can come back with a different log.
test-chaos: $(VENV)/.installed-dev nats-server .tools/newer/nats-server
	$(BIN)/pytest -q -s tests/chaos -k 'not cluster'
	PATH="$(abspath .tools/newer):$$PATH" $(BIN)/pytest -q -s tests/chaos -k cluster

RELEASED := 31c2de1
.PHONY: test-releases
test-releases: $(VENV)/.installed-dev .venv-released/.frameworks nats-server
	$(BIN)/pytest -q -n 2 tests/releases

.venv-released/.frameworks: | $(UV)
	$(UV) venv -q --clear --python $(PYTHON) $(@D)
	git archive --prefix=source/ $(RELEASED) | tar -x -C $(@D)
	$(UV) pip install -q --python $(@D) --compile-bytecode -c $(@D)/source/constraints.txt $(@D)/source
	@touch $@

.PHONY: test-browser
NEEDS_browser := -e . playwright psutil
test-browser: .venv-browser/.frameworks nats-server
	.venv-browser/bin/pytest -q tests/browser
