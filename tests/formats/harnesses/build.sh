#!/bin/sh
# Builds one harness's benchmarks into a stage. Their time grows with WORK.
# Usage: build.sh FORMAT WORK STAGE
set -eu
format=$1 work=$2 stage=$(realpath -m "$3")
mkdir -p "$stage"
cd "$(dirname "$0")"

case $format in
google-benchmark) c++ -O2 -DWORK="$work" google_benchmark.cc -o "$stage/bench" -lbenchmark -lpthread ;;
criterion)
    target=${CARGO_TARGET_TMPDIR:-$stage/..}/criterion-harness
    WORK=$work cargo build --quiet --locked --manifest-path criterion/Cargo.toml --target-dir "$target"
    cp "$target/debug/sums" "$stage/bench"
    ;;
go) cd go && go test -c -ldflags "-X example.org/sums.work=$work" -o "$stage/bench" ;;
pytest-benchmark) cp test_sums.py "$stage" && echo "$work" >"$stage/work.txt" ;;
pyperf) cp pyperf_sums.py "$stage" && echo "$work" >"$stage/work.txt" ;;
*) echo "no harness for $format" >&2 && exit 2 ;;
esac
