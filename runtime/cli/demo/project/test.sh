#!/bin/sh
# shellcheck source-path=SCRIPTDIR
. ./cart.sh

status=0
expect() {
    wanted=$1
    shift
    got=$(total "$@")
    if [ "$got" = "$wanted" ]; then
        echo "ok - total of $*"
    else
        echo "not ok - total of $*"
        echo "# wanted $wanted, got $got"
        status=1
    fi
}

echo 1..3
expect 0 0 0
expect 5 5
expect 12 3 4 5
exit "$status"
