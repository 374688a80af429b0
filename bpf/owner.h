/* Which process owns a socket, and the filters on that process. Not for use in softirq. */
#ifndef TCPDIAG_OWNER_H
#define TCPDIAG_OWNER_H

#include "filter.h"

#define MAX_PID_NAMESPACE_DEPTH 8
#define MAX_CGROUP_DEPTH 16
#define MAX_ANCESTORS 32

/* The processes that --pid names and their descendants, by tgid. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16384);
    __type(key, __u32);
    __type(value, bool);
} family SEC(".maps");

struct owner {
    __u32 tgid, pid;
    __u64 comm[TCPDIAG_NAME_SIZE / 8];
};

/* A socket that a listener accepts is born in softirq, and takes its first owner from here. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 32768);
    __type(key, __u64);
    __type(value, struct owner);
} listeners SEC(".maps");

/* The kernel opens later subflows by itself. They take their owner from here, by connection. */
struct connection_owner {
    struct owner owner;
    __u32 token; /* tells it from an earlier connection at the same address */
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 131072);
    __type(key, __u64);
    __type(value, struct connection_owner);
} connection_owners SEC(".maps");

/* The sockets that were open at the start, by address, and the namespaces that they are in. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 131072);
    __type(key, __u64);
    __type(value, struct owner);
} holders SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, __u32);
    __type(value, bool);
} namespaces_in_use SEC(".maps");

static __always_inline bool filters_by_owner(void)
{
    return settings.pid_count || settings.comm_count || settings.cgroup_count;
}

static __always_inline bool in_family(__u32 tgid)
{
    return bpf_map_lookup_elem(&family, &tgid);
}

static __always_inline void join_family(__u32 tgid)
{
    bool member = true;

    if (bpf_map_update_elem(&family, &tgid, &member, BPF_ANY))
        count_lost();
}

/* The process's pid as tcpdiag's own namespace numbers it, or 0 if it can't be seen from there. */
static __noinline __u32 visible_pid(const struct task_struct *task)
{
    const struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
    const char *numbers = (const char *)pid + bpf_core_field_offset(pid->numbers);
    __u32 deepest = BPF_CORE_READ(pid, level);

    for (__u32 level = 0; level < MAX_PID_NAMESPACE_DEPTH && level <= deepest; level++) {
        const struct upid *number = (void *)(numbers + level * bpf_core_type_size(struct upid));

        if (BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

static __always_inline bool descends_from_watched_pid(const struct task_struct *task)
{
    for (int generation = 0; generation < MAX_ANCESTORS; generation++) {
        __u32 pid = visible_pid(task);

        if (!pid)
            break;
        FOR_EACH_FILTER(i, pid_count)
        {
            if (settings.pids[i] == pid)
                return true;
        }
        task = BPF_CORE_READ(task, real_parent);
    }
    return false;
}

static __always_inline void read_comm(const struct task_struct *task, void *comm)
{
    const struct task_struct *leader = BPF_CORE_READ(task, group_leader);

    __builtin_memset(comm, 0, TCPDIAG_NAME_SIZE);
    bpf_core_read_str(comm, TCPDIAG_NAME_SIZE, &leader->comm);
}

static __always_inline bool has_watched_comm(const struct task_struct *task)
{
    __u64 comm[TCPDIAG_NAME_SIZE / 8];

    read_comm(task, comm);
    FOR_EACH_FILTER(i, comm_count)
    {
        if (settings.comms[i][0] == comm[0] && settings.comms[i][1] == comm[1])
            return true;
    }
    return false;
}

static __always_inline bool in_watched_cgroup(const struct task_struct *task)
{
    const struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);

    for (int depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
        __u64 id = BPF_CORE_READ(cgroup, kn, id);

        FOR_EACH_FILTER(i, cgroup_count)
        {
            if (settings.cgroups[i] == id)
                return true;
        }
        cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
    }
    return false;
}

static __noinline bool owner_matches(const struct task_struct *task)
{
    return (!settings.pid_count || in_family(task->tgid)) &&
           (!settings.comm_count || has_watched_comm(task)) &&
           (!settings.cgroup_count || in_watched_cgroup(task));
}

static __always_inline void identify(const struct task_struct *task, struct owner *owner)
{
    owner->tgid = task->tgid;
    owner->pid = settings.pid_namespace == INITIAL_PID_NAMESPACE ? owner->tgid : visible_pid(task);
    read_comm(task, owner->comm);
}

static __always_inline struct flow *assign(const struct tcp_sock *tp, const struct owner *owner)
{
    struct flow *flow = create_flow(tp);

    if (flow) {
        flow->owner_tgid = owner->tgid;
        flow->facts.pid = owner->pid;
        __builtin_memcpy(flow->facts.comm, owner->comm, TCPDIAG_NAME_SIZE);
        flow->facts_unsent = true;
    }
    return flow;
}

/* A kworker does anybody's work, so it owns nothing. A thread such as nfsd has one job. */
static __always_inline bool may_own(const struct task_struct *task)
{
    return !(task->flags & PF_WQ_WORKER) && owner_matches(task);
}

/* The kernel reads its own sockets in softirq, and in any process that happens to unlock one. */
static __always_inline bool is_read_by_current_task(const struct sock *sk)
{
    const struct socket *socket = sk->sk_socket;

    if (!sk->sk_lock.owned)
        return false;
    return (socket && socket->file) || bpf_get_current_task_btf()->flags & PF_KTHREAD;
}

/* Makes the running process the socket's owner, if it passes the filters. */
static __always_inline struct flow *claim(const struct tcp_sock *tp)
{
    const struct task_struct *task = bpf_get_current_task_btf();
    struct owner owner;

    if (!may_own(task))
        return NULL;
    identify(task, &owner);
    return assign(tp, &owner);
}

static __always_inline void remember_listener(const struct tcp_sock *tp, const struct owner *owner)
{
    __u64 key = listener_key(tp);

    if (bpf_map_update_elem(&listeners, &key, owner, BPF_ANY))
        count_lost();
}

static __always_inline void forget_listener(const struct tcp_sock *tp)
{
    __u64 key = listener_key(tp);

    bpf_map_delete_elem(&listeners, &key);
}

static __always_inline void claim_listener(const struct tcp_sock *tp)
{
    const struct task_struct *task = bpf_get_current_task_btf();
    struct owner owner;

    if (!may_own(task)) {
        forget_listener(tp); /* one at the same address, whose close was missed */
        return;
    }
    identify(task, &owner);
    remember_listener(tp, &owner);
}

static __always_inline void inherit_owner(const struct tcp_sock *tp)
{
    __u64 key = listener_key(tp);
    const struct owner *owner = bpf_map_lookup_elem(&listeners, &key);

    if (owner)
        assign(tp, owner);
}

static __always_inline void remember_connection(const struct tcp_sock *tp,
                                                const struct owner *owner)
{
    const struct inet_sock *connection = connection_of(tp);
    struct connection_owner entry = {};
    __u64 key = (__u64)connection;

    if (!connection)
        return;
    entry.owner = *owner;
    entry.token = token_of(connection);
    if (bpf_map_update_elem(&connection_owners, &key, &entry, BPF_ANY))
        count_lost();
}

static __always_inline void forget_connection(const struct sock *connection)
{
    __u64 key = (__u64)connection;

    bpf_map_delete_elem(&connection_owners, &key);
}

/* For a subflow that has just opened. Any MPTCP listener may have accepted a later one. */
static __noinline void share_owner(const struct tcp_sock *tp)
{
    const struct flow *flow = find_flow(tp);

    if (is_later_subflow(tp)) {
        const struct inet_sock *connection = connection_of(tp);
        __u64 key = (__u64)connection;
        const struct connection_owner *known = bpf_map_lookup_elem(&connection_owners, &key);

        if (known && known->token == token_of(connection))
            assign(tp, &known->owner);
        else if (flow)
            bpf_sk_storage_delete(&flows, (void *)tp);
    } else if (flow) {
        struct owner owner = {.tgid = flow->owner_tgid, .pid = flow->facts.pid};

        __builtin_memcpy(owner.comm, flow->facts.comm, TCPDIAG_NAME_SIZE);
        remember_connection(tp, &owner);
    }
}

/* Only notes who holds a socket: some verifiers let no storage be reached through a file. */
static __always_inline void note_holder(const struct sock *sk, const struct task_struct *task)
{
    __u32 netns = BPF_CORE_READ(sk, __sk_common.skc_net.net, ns.inum);
    __u64 address = (__u64)sk;
    __u16 protocol = BPF_CORE_READ_BITFIELD_PROBED(sk, sk_protocol);
    struct owner owner;
    bool in_use = true;

    if ((protocol != IPPROTO_TCP && protocol != IPPROTO_MPTCP) || !netns_matches(netns) ||
        !owner_matches(task))
        return;
    identify(task, &owner);
    if (bpf_map_update_elem(&holders, &address, &owner, BPF_ANY) ||
        bpf_map_update_elem(&namespaces_in_use, &netns, &in_use, BPF_ANY))
        count_lost();
}

static __always_inline const struct owner *holder_of(const struct tcp_sock *tp)
{
    __u64 address = (__u64)connection_of(tp) ?: (__u64)tp;

    return bpf_map_lookup_elem(&holders, &address);
}

#endif
