#!/bin/sh
# The steps of sales.daily. Its warehouse is a directory of CSV files.
set -eu
warehouse=${TMPDIR:-/tmp}/stagger-example-$(id -u)
staging=$warehouse/staging/$STAGGER_LAUNCH
table=$warehouse/revenue-$STAGGER_DATE.csv

case $1 in
regions)
    printf 'name=%s\n' eu us apac >"$STAGGER_OUTPUT"
    ;;
extract)
    mkdir -p "$staging"
    seed=$(echo "$STAGGER_DATE $STAGGER_ITEM" | cksum | cut -c1-8)
    awk -v seed="$seed" -v region="$STAGGER_ITEM" -v orders="$STAGGER_PARAM_ORDERS" \
        'BEGIN { srand(seed); while (n++ < orders + 0) printf "%s,%d,%.2f\n", region, n, 5 + 95 * rand() }' \
        >"$staging/$STAGGER_ITEM.csv"
    echo "extracted $STAGGER_PARAM_ORDERS orders of $STAGGER_ITEM for $STAGGER_DATE"
    ;;
check)
    awk -F, '$3 <= 0 || seen[$1, $2]++ { print "bad row: " $0; bad = 1 } END { exit bad }' "$staging"/*.csv
    ;;
load)
    awk -F, '{ orders[$1]++; revenue[$1] += $3 } END { for (r in orders) printf "%s,%d,%.2f\n", r, orders[r], revenue[r] }' \
        "$staging"/*.csv | sort >"$table.new"
    mv "$table.new" "$table"
    echo "orders=$(cat "$staging"/*.csv | wc -l)" >"$STAGGER_OUTPUT"
    ;;
report)
    echo "$STAGGER_DATE: $STAGGER_OUTPUT_LOAD_ORDERS orders from $(wc -l <"$table") regions, in $table"
    cat "$table"
    ;;
tidy)
    rm -rf "$staging"
    ;;
esac
