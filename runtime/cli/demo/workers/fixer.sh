#!/bin/sh
fixed=$(
    while IFS= read -r line; do
        case $line in
            *'-gt 1'*) printf '%s\n' "${line%%-gt 1*}-gt 0${line#*-gt 1}" ;;
            *) printf '%s\n' "$line" ;;
        esac
    done < cart.sh
)
printf '%s\n' "$fixed" > cart.sh
echo "The loop stopped one price early."
