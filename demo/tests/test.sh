. ./calc.sh

failures=0
expect() {
    expected=$1
    shift
    [ "$("$@")" = "$expected" ] && return
    echo "FAIL: $* should give $expected"
    failures=1
}

expect 5 add 2 3
expect 6 multiply 2 3
expect 4 divide 8 2
exit $failures
