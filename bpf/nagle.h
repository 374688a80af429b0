/*
 * Nagle's rule keeps the tail of nearly every write of a slow stream waiting, at no cost: the
 * application writes on regardless. It sets the pace only where the application waits for that
 * tail.
 */
#ifndef TCPDIAG_NAGLE_H
#define TCPDIAG_NAGLE_H

#include "flow.h"

/* Linux holds a partial segment only while an earlier partial one is unacknowledged, or corked. */
static __always_inline bool holds_partial_segment(const struct tcp_sock *tp)
{
    __u32 unsent = tp->write_seq - tp->snd_nxt, flight = tp->snd_nxt - tp->snd_una;
    __u8 options;

    if (!unsent || unsent >= tp->mss_cache || !flight)
        return false;
    options = BPF_CORE_READ_BITFIELD(tp, nonagle);
    return options & TCP_NAGLE_CORK ||
           (!(options & TCP_NAGLE_OFF) && tp->snd_nxt - tp->snd_sml < flight);
}

/* Whether the application waits is known only afterwards, so each hold is judged by the last. */
static __always_inline bool waits_for_nagle(struct flow *flow, const struct tcp_sock *tp)
{
    if (flow->has_held && tp->write_seq != flow->held_seq) {
        flow->writes_on = after(flow->held_seq, tp->snd_una);
        flow->has_held = false;
    }
    if (!holds_partial_segment(tp))
        return false;
    flow->held_seq = tp->write_seq;
    flow->has_held = true;
    return !flow->writes_on;
}

/* What is held now was written with the last packet that left, or after it. */
static __always_inline __u64 longest_hold_us(const struct tcp_sock *tp, __u64 now_us)
{
    __u64 sent_us = tp->tcp_wstamp_ns / 1000;

    return now_us > sent_us ? now_us - sent_us : 0;
}

#endif
