version: "2"
linters:
  default: standard
  enable: [depguard, errorlint, misspell, revive, unconvert, unparam]
  settings:
    depguard:
      rules:
        # An outsider has only sdk/, and go mod tidy follows its tests' imports too.
        sdk:
          files: ["${base-path}/sdk/**"]
          list-mode: lax
          allow: [github.com/kvhost/kvhost/sdk]
          deny: [{pkg: github.com/kvhost/kvhost, desc: the SDK stands alone}]
  exclusions:
    generated: strict
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/kvhost/kvhost]
