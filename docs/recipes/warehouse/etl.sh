#!/bin/sh
# The warehouse is the directory data, with a file for each partition. A step fails if an input is missing.
set -eu
cd data
day=$STAGGER_DATE
[ ! -e down ] || { echo "the warehouse is down" >&2; exit 1; }
put() { mkdir -p "${1%/*}"; echo "$2" >"$1.new"; mv "$1.new" "$1"; }

case $1 in
customers) put "customers/$day" ok ;;
hour) put "hours/$day/$STAGGER_INTERVAL_START" 1 ;;
orders)
    test -e "customers/$day"
    amount=$(cat "in/$day")
    put "orders/$day" "$amount"
    ;;
clicks) put "clicks/$day" "$(find "hours/$day" -type f | wc -l)" ;;
total)
    before=0
    [ "$day" = 2026-12-01 ] || before=$(cat "total/$(date -d "$day -1 day" +%F)")
    amount=$(cat "orders/$day")
    put "total/$day" $((before + amount))
    ;;
esac
