#include "mptcp_layout.h"

#include <string.h>

/* In bits, or 0 if there is none: no member that is wanted comes first in its struct. */
static __u32 offset_in(const struct btf *kernel, int type_id, const char *wanted)
{
    const struct btf_type *type = type_id > 0 ? btf__type_by_id(kernel, type_id) : NULL;

    for (int i = 0; type && btf_is_composite(type) && i < btf_vlen(type); i++) {
        const struct btf_member *member = btf_members(type) + i;
        const char *name = btf__name_by_offset(kernel, member->name_off);
        __u32 inner = *name ? 0 : offset_in(kernel, member->type, wanted);

        if (inner || !strcmp(name, wanted))
            return btf_member_bit_offset(type, i) + inner;
    }
    return 0;
}

struct tcpdiag_mptcp_layout tcpdiag_resolve_mptcp_layout(const struct btf *kernel)
{
    int subflow = btf__find_by_name_kind(kernel, "mptcp_subflow_context", BTF_KIND_STRUCT);
    int connection = btf__find_by_name_kind(kernel, "mptcp_sock", BTF_KIND_STRUCT);

    return (struct tcpdiag_mptcp_layout){
        .connection = offset_in(kernel, subflow, "conn") / 8,
        .request_join_bit = offset_in(kernel, subflow, "request_join"),
        .mp_join_bit = offset_in(kernel, subflow, "mp_join"),
        .token = offset_in(kernel, connection, "token") / 8,
        .bytes_sent = offset_in(kernel, connection, "bytes_sent") / 8,
        .bytes_acked = offset_in(kernel, connection, "bytes_acked") / 8,
        .bytes_received = offset_in(kernel, connection, "bytes_received") / 8,
    };
}
