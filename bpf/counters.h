/* What a sample copies from the socket's own counters and gauges. */
#ifndef TCPDIAG_COUNTERS_H
#define TCPDIAG_COUNTERS_H

#include "mptcp.h"

/* At a state change the socket still shows the state that it leaves. */
static __always_inline bool fin_is_queued(const struct tcp_sock *tp)
{
    int state = COMMON(tp)->skc_state;

    return state == TCP_FIN_WAIT1 || state == TCP_FIN_WAIT2 || state == TCP_CLOSING ||
           state == TCP_LAST_ACK;
}

static __always_inline bool fin_is_acked(const struct tcp_sock *tp)
{
    return fin_is_queued(tp) && tp->snd_una == tp->write_seq;
}

static __always_inline __u64 payload_acked(const struct flow *flow, const struct tcp_sock *tp)
{
    __u64 flags = flow->syn_bytes + fin_is_acked(tp), acked = tp->bytes_acked;

    return acked > flags ? acked - flags : 0;
}

static __always_inline __u64 payload_received(const struct tcp_sock *tp)
{
    __u64 fin = !!(COMMON(tp)->skc_flags & SOCK_DONE), received = tp->bytes_received;

    return received > fin ? received - fin : 0;
}

/* Follows a 32-bit counter past its wrap. A stale reading, from a racing sweep, is ignored. */
static __always_inline void widen(__u64 *wide, __u32 narrow)
{
    __u64 known = *wide;

    if (!known || after(narrow, known))
        *wide = known + (__u32)(narrow - known);
}

static __always_inline void read_counters(struct flow *flow, const struct tcp_sock *tp)
{
    struct tcpdiag_sample *sample = &flow->sample;

    sample->acked_bytes = payload_acked(flow, tp);
    sample->received_bytes = payload_received(tp);
    sample->sent_bytes = tp->bytes_sent;
    sample->retransmitted_bytes = tp->bytes_retrans;
    widen(&sample->sent_segments, tp->data_segs_out);
    widen(&sample->received_segments, tp->data_segs_in);
    widen(&sample->ack_segments, tp->segs_in - tp->data_segs_in);
    widen(&sample->delivered_segments, tp->delivered);
    widen(&sample->retransmitted_segments, tp->total_retrans);
    widen(&sample->needless_segments, tp->dsack_dups);
    widen(&sample->reorder_events, tp->reord_seen);
    widen(&sample->ecn_marked_segments, tp->delivered_ce);
    widen(&sample->out_of_order_segments, tp->rcv_ooopack);
    if (kernel_counts_timeouts(tp))
        sample->timeouts += (__u16)(tp->total_rto - sample->timeouts);
    read_connection_counters(flow, tp);
}

static __always_inline void read_gauges(struct tcpdiag_sample *sample, const struct tcp_sock *tp)
{
    const struct sock *sk = SOCK(tp);
    __u64 cap = sk->sk_max_pacing_rate, pacing = sk->sk_pacing_rate;
    __u32 ssthresh = tp->snd_ssthresh, interval_us = tp->rate_interval_us;

    sample->mss_bytes = tp->mss_cache;
    sample->cwnd_segments = tp->snd_cwnd;
    sample->ssthresh_segments = ssthresh < TCP_INFINITE_SSTHRESH ? ssthresh : UNMEASURED;
    sample->srtt_us = tp->srtt_us >> 3 ?: UNMEASURED;
    sample->min_rtt_us = tp->rtt_min.s[0].v; /* all ones until measured */
    sample->backoffs = tp->inet_conn.icsk_retransmits;
    /* Each attempt to send looks a route up and keeps it. */
    sample->unroutable = !sk->sk_dst_cache && tp->write_seq != tp->snd_una;
    sample->flight_bytes = tp->snd_nxt - tp->snd_una;
    sample->unsent_bytes = tp->write_seq - tp->snd_nxt;
    sample->fin_queued = fin_is_queued(tp);
    sample->peer_window_bytes = tp->snd_wnd;
    sample->send_buffer_bytes = sk->sk_sndbuf;
    sample->send_queue_bytes = sk->sk_wmem_queued;
    sample->local_queue_bytes = sk->sk_wmem_alloc.refs.counter - 1;
    /* The kernel's own figure can grow past what the agreed scale can announce. */
    sample->receive_window_bytes = MIN(tp->rcv_wnd, 0xffffU << OPTION(tp, rcv_wscale));
    sample->receive_buffer_bytes = sk->sk_rcvbuf;
    sample->unread_bytes = tp->rcv_nxt - tp->copied_seq;
    sample->pacing_bps = is_pacing_cap(pacing) ? pacing * 8 : UNMEASURED;
    sample->pacing_cap_bps = is_pacing_cap(cap) ? cap * 8 : UNMEASURED;
    sample->delivery_bps = interval_us
                               ? (__u64)tp->rate_delivered * tp->mss_cache * 8000000 / interval_us
                               : UNMEASURED;
}

static __always_inline bool has_moved(const struct flow *flow, const struct tcp_sock *tp)
{
    return flow->sample.acked_bytes != payload_acked(flow, tp) ||
           flow->sample.received_bytes != payload_received(tp);
}

#endif
