version: "2"

run:
  build-tags: [guests, soak, arm64guest]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable: [bodyclose, errorlint, gocritic, misspell, nilerr, revive, unconvert, unparam]

  exclusions:
    presets: [common-false-positives, std-error-handling]

  settings:
    errcheck:
      # These record the fault; the result is only for chaining.
      exclude-functions:
        - (*devbox/internal/devfile.Block).Faultf
        - (*devbox/internal/devfile.Fault).WithHint
        - (*devbox/internal/devfile.report).addf

    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming
