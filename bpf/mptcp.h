/* A subflow is a TCP socket that the kernel holds for an MPTCP socket, here called its connection.
 */
#ifndef TCPDIAG_MPTCP_H
#define TCPDIAG_MPTCP_H

#include "flow.h"

/* From the loader: without CAP_SYS_ADMIN, libbpf fails on a type that the kernel was built without.
 */
const volatile struct tcpdiag_mptcp_layout mptcp = {};

#define READ_AT(type, base, offset)                                                                \
    ({                                                                                             \
        type value_ = 0;                                                                           \
        bpf_probe_read_kernel(&value_, sizeof(value_), (const char *)(base) + (offset));           \
        value_;                                                                                    \
    })

static __always_inline bool is_subflow(const struct tcp_sock *tp)
{
    return mptcp.connection && bpf_core_field_exists(tp->is_mptcp) && tp->is_mptcp;
}

/* NULL for a plain TCP socket. It can be read only through a helper. */
static __always_inline const struct inet_sock *connection_of(const struct tcp_sock *tp)
{
    if (!is_subflow(tp))
        return NULL;
    return READ_AT(const struct inet_sock *, BPF_CORE_READ(tp, inet_conn.icsk_ulp_data),
                   mptcp.connection);
}

static __always_inline bool has_bit(const void *base, __u32 bit)
{
    __u32 shift = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? bit % 8 : 7 - bit % 8;

    return READ_AT(__u8, base, bit / 8) >> shift & 1;
}

static __always_inline bool is_later_subflow(const struct tcp_sock *tp)
{
    const void *subflow;

    if (!is_subflow(tp))
        return false;
    subflow = BPF_CORE_READ(tp, inet_conn.icsk_ulp_data);
    return has_bit(subflow, mptcp.request_join_bit) || has_bit(subflow, mptcp.mp_join_bit);
}

static __always_inline __u32 token_of(const struct inet_sock *connection)
{
    return connection ? READ_AT(__u32, connection, mptcp.token) : 0;
}

/* These count data once, though it went by two subflows. The kernel has them since Linux 6.5. */
static __always_inline void read_connection_counters(struct flow *flow, const struct tcp_sock *tp)
{
    const struct inet_sock *connection;
    __u64 acked, sent;

    if (!mptcp.bytes_acked || !flow->facts.mptcp_token || !(connection = connection_of(tp)))
        return;
    acked = READ_AT(__u64, connection, mptcp.bytes_acked);
    sent = READ_AT(__u64, connection, mptcp.bytes_sent);
    flow->sample.mptcp_acked_bytes = MIN(acked, sent); /* without the DATA_FIN */
    flow->sample.mptcp_received_bytes = READ_AT(__u64, connection, mptcp.bytes_received);
}

#endif
