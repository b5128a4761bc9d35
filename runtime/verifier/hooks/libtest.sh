#!/bin/sh
# Cargo and nextest run each test binary through this. The harness lists its tests and logs their
# results to files, so nothing that the code under test prints can pass for a result.

binary=$1
shift
case "$binary $* " in
    *" --list "* | *" --logfile"*) exec "$binary" "$@" ;;
    */deps/*) ;;
    *) exec "$binary" "$@" ;;
esac
# A binary with a harness of its own would not know these options.
if [ -n "${PROCTOR_IN_TEST-}" ] || ! grep -q RUST_TEST_THREADS "$binary"; then
    exec "$binary" "$@"
fi

export PROCTOR_IN_TEST=1
report=/proctor/reports/${binary##*/}.$$
"$binary" --list "$@" > "$report.list" 2> /dev/null
[ -n "${PROCTOR_CARRY_ON-}" ] || exec "$binary" --logfile "$report.log" "$@"
"$binary" --logfile "$report.log" "$@"
code=$?
exit $((code == 101 ? 0 : code))
