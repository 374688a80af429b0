#ifndef TCPDIAG_MPTCP_LAYOUT_H
#define TCPDIAG_MPTCP_LAYOUT_H

#include <bpf/btf.h>

#include "records.h"

/* Where this kernel keeps MPTCP's state. All zero on a kernel without MPTCP. */
struct tcpdiag_mptcp_layout tcpdiag_resolve_mptcp_layout(const struct btf *kernel);

#endif
