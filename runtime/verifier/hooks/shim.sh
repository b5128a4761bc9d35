#!/bin/sh
# Stands first on PATH under a test runner's name, and asks that runner for each test's result.
# It gets its turn however the checks are wrapped, and whatever variables they override.

hooks=/proctor/hooks
name=${0##*/}
rest=${PATH%%"$hooks/bin:"*}${PATH#*"$hooks/bin:"}
real=$(PATH=$rest command -v "$name") || exit 127

# A version manager may hand the same call back to this script.
if [ "${PROCTOR_SHIM-}" = "$name $$" ]; then
    PATH=$rest exec "$real" "$@"
fi
export PROCTOR_SHIM="$name $$"
[ -z "${PROCTOR_IN_TEST-}" ] || exec "$real" "$@"

count() {
    wanted=$1
    shift
    found=0
    for argument; do
        case $argument in "$wanted" | "$wanted="*) found=$((found + 1)) ;; esac
    done
}

# With PROCTOR_CARRY_ON, failed tests are left to the report, so that later steps still run.
run_tests() {
    [ -n "${PROCTOR_CARRY_ON-}" ] || exec "$real" "$@"
    "$real" "$@"
    code=$?
    exit $((code == 1 ? 0 : code))
}

case $name in
    python* | pytest)
        export PYTHONPATH="$hooks/python${PYTHONPATH:+:$PYTHONPATH}"
        ;;
    node)
        case ${NODE_OPTIONS-} in
            *"$hooks"*) ;;
            *) export NODE_OPTIONS="--require=$hooks/node.cjs ${NODE_OPTIONS-}" ;;
        esac
        count --test "$@"
        if [ "$found" != 0 ]; then
            # Reporters and destinations pair up in order, and a lone reporter has none.
            count --test-reporter-destination "$@"
            [ "$found" != 0 ] || set -- --test-reporter-destination=stdout "$@"
            count --test-reporter "$@"
            [ "$found" != 0 ] || set -- --test-reporter=spec "$@"
            set -- --test-reporter="$hooks/node-test.cjs" \
                --test-reporter-destination="/proctor/reports/node-$$.jsonl" "$@"
            run_tests "$@"
        fi
        ;;
    cargo)
        # Doctests are read from the output, which --quiet would reduce to dots.
        if [ "${1-}" = test ]; then
            for argument; do
                shift
                case $argument in -q | --quiet) ;; *) set -- "$@" "$argument" ;; esac
            done
        fi
        count --no-fail-fast "$@"
        case "$found ${1-} ${2-}" in
            "0 test "*) shift && set -- test --no-fail-fast "$@" ;;
            "0 nextest run") shift 2 && set -- nextest run --no-fail-fast "$@" ;;
        esac
        ;;
    go)
        # Not if another program reads the output.
        if [ "${1-}" = test ] && [ "$(readlink /proc/$$/fd/1)" = "$(readlink /proc/$$/fd/2)" ]; then
            shift && run_tests test -json "$@"
        fi
        ;;
esac
exec "$real" "$@"
