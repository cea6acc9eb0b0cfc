version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    # Imports run one way. Each layer lists the folders of this module that it may import.
    depguard:
      rules:
        # These are below everything.
        base:
          list-mode: lax
          files: ["**/internal/{clock,work}/**", "!$test"]
          deny: [{ pkg: github.com/larder-cache/larder, desc: it is not in a lower layer }]
        format:
          list-mode: lax
          files: ["**/internal/format/**", "!$test"]
          deny: [{ pkg: github.com/larder-cache/larder, desc: it is not in a lower layer }]
          allow:
            - github.com/larder-cache/larder/internal/clock
            - github.com/larder-cache/larder/internal/work
            - github.com/larder-cache/larder/internal/format
        redis:
          list-mode: lax
          files: ["**/internal/redis/**", "!$test"]
          deny: [{ pkg: github.com/larder-cache/larder, desc: it is not in a lower layer }]
          allow:
            - github.com/larder-cache/larder/internal/clock
            - github.com/larder-cache/larder/internal/work
            - github.com/larder-cache/larder/internal/format
            - github.com/larder-cache/larder/internal/redis
        coherence:
          list-mode: lax
          files: ["**/internal/coherence/**", "!$test"]
          deny: [{ pkg: github.com/larder-cache/larder, desc: it is not in a lower layer }]
          allow:
            - github.com/larder-cache/larder/internal/clock
            - github.com/larder-cache/larder/internal/work
            - github.com/larder-cache/larder/internal/format
            - github.com/larder-cache/larder/internal/redis
            - github.com/larder-cache/larder/internal/coherence
        read:
          list-mode: lax
          files: ["**/internal/read/**", "!$test"]
          deny: [{ pkg: github.com/larder-cache/larder, desc: it is not in a lower layer }]
          allow:
            - github.com/larder-cache/larder/internal/clock
            - github.com/larder-cache/larder/internal/work
            - github.com/larder-cache/larder/internal/format
            - github.com/larder-cache/larder/internal/redis
            - github.com/larder-cache/larder/internal/coherence
            - github.com/larder-cache/larder/internal/read
        addon:
          list-mode: lax
          files: ["**/internal/addon/**", "!$test"]
          deny: [{ pkg: github.com/larder-cache/larder, desc: it is not in a lower layer }]
          allow:
            - github.com/larder-cache/larder/internal/clock
            - github.com/larder-cache/larder/internal/work
            - github.com/larder-cache/larder/internal/format
            - github.com/larder-cache/larder/internal/redis
            - github.com/larder-cache/larder/internal/coherence
            - github.com/larder-cache/larder/internal/read
        root:
          list-mode: lax
          files: ["${base-path}/*.go", "!$test"]
          deny: [{ pkg: github.com/larder-cache/larder, desc: it is not in a lower layer }]
          allow:
            - github.com/larder-cache/larder/internal/clock
            - github.com/larder-cache/larder/internal/work
            - github.com/larder-cache/larder/internal/format
            - github.com/larder-cache/larder/internal/redis
            - github.com/larder-cache/larder/internal/coherence
            - github.com/larder-cache/larder/internal/read
            - github.com/larder-cache/larder/internal/addon
        add-ons:
          files: ["**/{larderpg,larderhttp,lock,outbox,writebehind,lardertest,cmd}/**", "**/internal/{postgres,observe,journal}/**", "!$test"]
          deny: [{ pkg: github.com/larder-cache/larder/internal/coherence/node, desc: use package addon }]
        core:
          files: ["${base-path}/*.go", "**/internal/{clock,work,format,redis,coherence,read,addon}/**", "!$test"]
          deny:
            - { pkg: github.com/jackc, desc: the core knows no database }
            - { pkg: database/sql$, desc: the core knows no database }
            - { pkg: net/http, desc: the core knows no HTTP }
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # unchecked Close, Flush, Remove and Fprint

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/larder-cache/larder

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
