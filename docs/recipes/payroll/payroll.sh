#!/bin/sh
# The ledger is a file. A real one records the month in the same transaction as the payments.
set -eu
case $STAGGER_LAUNCH in
*.t[0-9]*) echo "a trigger stands for no payday: use backfill or rerun" >&2 && exit 2 ;;
esac
# Not STAGGER_DATE, which is the payday before this one.
month=$(TZ=Europe/Berlin date -d "$STAGGER_SCHEDULED_AT" +%Y-%m)

case $1 in
check) grep -qx "$month" ledger ;; # 0 is paid, 1 is not, and 2 is that it cannot tell
pay)
    touch ledger
    grep -qx "$month" ledger || echo "$month" >>ledger
    ;;
esac
