/* Filters on a socket's namespace, ports and addresses. */
#ifndef TCPDIAG_FILTER_H
#define TCPDIAG_FILTER_H

#include "mptcp.h"

#define FOR_EACH_FILTER(i, count)                                                                  \
    for (__u32 i = 0; i < TCPDIAG_MAX_FILTERS && i < settings.count; i++)

/* A later subflow has been seen that goes to another port than its watched connection. */
bool watches_other_ports = false;

static __always_inline bool netns_matches(__u32 netns)
{
    FOR_EACH_FILTER(i, netns_count)
    {
        if (settings.namespaces[i] == netns)
            return true;
    }
    return !settings.netns_count;
}

static __always_inline bool ports_match(__u16 one, __u16 other)
{
    FOR_EACH_FILTER(i, port_count)
    {
        __u16 first = settings.first_ports[i], width = settings.last_ports[i] - first;

        if ((__u16)(one - first) <= width || (__u16)(other - first) <= width)
            return true;
    }
    return !settings.port_count;
}

static __always_inline __u32 netns_of(const struct tcp_sock *tp)
{
    return COMMON(tp)->skc_net.net->ns.inum;
}

static __always_inline bool in_watched_netns(const struct sock_common *sk)
{
    return !settings.netns_count || netns_matches(sk->skc_net.net->ns.inum);
}

static __always_inline bool on_watched_port(const struct tcp_sock *tp)
{
    return !settings.port_count ||
           ports_match(bpf_ntohs(INET(tp)->inet_sport), bpf_ntohs(COMMON(tp)->skc_dport));
}

/* The same two tests for an established socket, with no helper call and few cache lines. */
static __always_inline bool may_be_watched(const struct sock *sk)
{
    const struct sock_common *common = &sk->__sk_common;

    return (!settings.port_count || ports_match(common->skc_num, bpf_ntohs(common->skc_dport)) ||
            (watches_other_ports && sk->sk_bpf_storage)) &&
           in_watched_netns(common);
}

static __always_inline void map_ipv4(__u32 *mapped, __be32 address)
{
    mapped[0] = mapped[1] = 0;
    mapped[2] = bpf_htonl(0xffff);
    mapped[3] = address;
}

/* An IPv6 socket that carries IPv4 already holds mapped addresses. */
static __always_inline void read_addresses(const struct tcp_sock *tp, __u32 *local, __u32 *remote)
{
    if (COMMON(tp)->skc_family == AF_INET6) {
        bpf_core_read(local, 16, &COMMON(tp)->skc_v6_rcv_saddr);
        bpf_core_read(remote, 16, &COMMON(tp)->skc_v6_daddr);
        return;
    }
    map_ipv4(local, COMMON(tp)->skc_rcv_saddr);
    map_ipv4(remote, COMMON(tp)->skc_daddr);
}

static __always_inline bool in_network(const __u32 *address,
                                       const volatile struct tcpdiag_network *network)
{
    __u32 difference = 0;

    for (int word = 0; word < 4; word++)
        difference |= (address[word] & network->mask[word]) ^ network->address[word];
    return !difference;
}

static __always_inline bool either_is_watched(const __u32 *local, const __u32 *remote)
{
    FOR_EACH_FILTER(i, host_count)
    {
        if (in_network(local, &settings.hosts[i]) || in_network(remote, &settings.hosts[i]))
            return true;
    }
    return false;
}

static __noinline bool hosts_match(const struct tcp_sock *tp)
{
    __u32 local[4], remote[4];

    read_addresses(tp, local, remote);
    return either_is_watched(local, remote);
}

/* An MPTCP socket keeps the ports and addresses of its first subflow. */
static __noinline bool first_subflow_matches(const struct tcp_sock *tp)
{
    const struct inet_sock *connection = connection_of(tp);
    const struct sock_common *common = &connection->sk.__sk_common;
    __u32 local[4], remote[4];

    if (!connection || !ports_match(bpf_ntohs(BPF_CORE_READ(connection, inet_sport)),
                                    bpf_ntohs(BPF_CORE_READ(common, skc_dport))))
        return false;
    if (!settings.host_count)
        return true;
    if (BPF_CORE_READ(common, skc_family) == AF_INET6) {
        bpf_core_read(local, 16, &common->skc_v6_rcv_saddr);
        bpf_core_read(remote, 16, &common->skc_v6_daddr);
    } else {
        map_ipv4(local, BPF_CORE_READ(common, skc_rcv_saddr));
        map_ipv4(remote, BPF_CORE_READ(common, skc_daddr));
    }
    return either_is_watched(local, remote);
}

static __always_inline bool connection_matches(const struct tcp_sock *tp)
{
    if (!in_watched_netns(COMMON(tp)))
        return false;
    if (on_watched_port(tp) && (!settings.host_count || hosts_match(tp)))
        return true;
    return is_later_subflow(tp) && first_subflow_matches(tp);
}

#endif
