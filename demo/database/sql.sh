#!/bin/sh
# Runs the SQL in $1. The base image has no psql, so this sends PostgreSQL protocol messages through nc.

write_length() { printf "\\0\\0\\$(printf %o $(($1 / 256)))\\$(printf %o $(($1 % 256)))"; }
write_messages() {
    write_length $((25 + ${#PGUSER} + ${#PGDATABASE}))
    printf '\0\3\0\0user\0%s\0database\0%s\0\0Q' "$PGUSER" "$PGDATABASE"
    write_length $((5 + ${#1}))
    printf '%s\0X' "$1"
    write_length 4
}

# A field that starts with M is an error's message.
! write_messages "$1" | nc "$PGHOST" 5432 | tr '\0' '\n' | sed -n 's/^M\([a-z]\)/ERROR: \1/p' | grep .
