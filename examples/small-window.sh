#!/bin/sh
# A window that is too small, and the printed fix.
. "$(dirname "$0")/common.sh"
on_a_path path-full
begin

say "The receiver's buffers stop at 128 KB, on a path of 160 Mb/s and 20 ms."
show on_receiver sysctl -w net.ipv4.tcp_rmem="4096 131072 131072"
quietly on_sender tcpdiag run -o before.rec -- iperf3 -c "$FAR" -t "$DURATION"
show tcpdiag report before.rec

say "Apply the fix, and run again."
show on_receiver sh -c 'set -- $(sysctl -n net.ipv4.tcp_rmem); if [ $3 -lt 8388608 ]; then sysctl -w net.ipv4.tcp_rmem="$1 $2 8388608"; fi'
quietly on_sender tcpdiag run -o after.rec -- iperf3 -c "$FAR" -t "$DURATION"
show tcpdiag compare before.rec after.rec
