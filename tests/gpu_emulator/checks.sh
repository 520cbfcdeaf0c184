#!/bin/sh
# Usage: run_checks FUNCTION...
#
# Each function prints what is wrong, and nothing if all is well. This prints the totals, and fails if any did.
run_checks() {
    passed=0 failed=0
    for check; do
        complaints=$($check 2>&1)
        if [ -z "$complaints" ]; then
            passed=$((passed + 1))
        else
            printf '%s\n' "$complaints"
            failed=$((failed + 1))
        fi
    done
    echo "$passed passed, $failed failed"
    [ "$failed" = 0 ]
}
