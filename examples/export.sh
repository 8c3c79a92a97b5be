#!/bin/sh
# Stands in for an export of the rows between two times.
echo "exporting $REGION from $1 to $2"
sleep 1
