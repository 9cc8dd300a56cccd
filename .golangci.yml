version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    errcheck:
      exclude-functions: # nothing useful can be done when these fail
        - (github.com/gomodule/redigo/redis.Conn).Close
        - (*github.com/gomodule/redigo/redis.Pool).Close
        - (*github.com/limiter/limiter/embedded.Server).Close
        - (*github.com/limiter/limiter/cluster.Pool).Close
        - (*github.com/limiter/limiter/sentinel.Pool).Close
        - (net.Conn).Close
        - fmt.Fprintf
        - fmt.Fprintln
    misspell:
      ignore-rules: [avaliable] # as in Predixy's replies
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Tests dot-import this library, and nothing else, to keep their tables of policies short.
      # The path has no ^: a finding cached in another checkout comes with that checkout's path.
      - path: _test\.go$
        source: '\. "github.com/limiter/limiter"'
        text: dot-imports
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
