# Two stages of shell: four workers each count the primes in a share, then one adds up.
name: primes
env: {LIMIT: 100000, OUT: results}
groups:
  count:
    count: 4
    command: |
      set -e
      mkdir -p "$OUT/$FEDSUB_RUN"
      seq $((FEDSUB_RANK + 1)) "$FEDSUB_WORLD_SIZE" "$LIMIT" | factor |
        awk 'NF == 2 { n++ } END { print n + 0 }' >"$OUT/$FEDSUB_RUN/$FEDSUB_RANK"
  total:
    after: [count]
    command: |
      awk '{ n += $1 } END { print n, "primes" }' "$OUT/$FEDSUB_RUN"/*
