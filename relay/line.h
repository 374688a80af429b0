/* One direction of the emulated path: a queue at a bottleneck, then a long wire. */
#ifndef RELAY_LINE_H
#define RELAY_LINE_H

#include "packet.h"

/* Zero turns a feature off. Times count from the relay's start. */
#define LINE_SETTINGS(X)                                                                           \
    X(delay_s)                                                                                     \
    X(jitter_s) /* extra delay, wandering between 0 and this, that keeps the order */              \
    X(step_at_s)                                                                                   \
    X(stepped_delay_s)                                                                             \
    X(rate_bps)                                                                                    \
    X(rate_from_s)                                                                                 \
    X(overhead_bytes)                                                                              \
    X(queue_bytes)                                                                                 \
    X(aqm_target_s) /* CoDel's; it marks the packets that allow it and drops the rest */           \
    X(legs)         /* each connection takes one, by a hash of its ports */                        \
    X(leg_spread_s) /* between the shortest and the longest */                                     \
    X(first_leg_rank)                                                                              \
    X(batch_s)     /* packets leave only at multiples of this */                                   \
    X(merged_acks) /* up to this many of a connection's ACKs in a batch become one */              \
    X(stall_at_s)                                                                                  \
    X(stall_s)                                                                                     \
    X(stall_period_s)                                                                              \
    X(release_bps) /* a stall holds packets and lets them go at this rate; at zero it drops them   \
                    */                                                                             \
    X(spike_after_packets) /* of each connection; twice as many more then come late */             \
    X(spike_s)                                                                                     \
    X(faults_from_s) /* for all that follow */                                                     \
    X(reorder_share)                                                                               \
    X(reorder_delay_s)                                                                             \
    X(burst_share) /* of packets that start a run of losses */                                     \
    X(burst_packets)                                                                               \
    X(bursts_on_first_leg)                                                                         \
    X(fade_gap_s) /* the mean time between moments in which every packet is lost */                \
    X(fade_s)                                                                                      \
    X(flow_rate_bps) /* a shaper for each connection */                                            \
    X(flow_queue_bytes)

struct line_settings {
#define FIELD(name) double name;
    LINE_SETTINGS(FIELD)
#undef FIELD
};

struct line_counters {
    unsigned long accepted, queue_drops, marks, reordered, stepped, stalled, burst_drops, merged;
    double waited_s; /* at the bottleneck, summed over the packets */
};

struct packet_list {
    struct packet *first, *last;
};

/* One connection's packets, which keep their order. */
struct lane {
    uint32_t ports;
    unsigned long packets;
    double used_s, link_free_s;
    struct packet_list waiting;
    unsigned acks_in_last;
};

enum { MOST_LANES = 64 };

struct line {
    struct line_settings settings;
    struct line_counters counters;
    struct lane lanes[MOST_LANES];
    int last_lane;
    struct packet_list held_back;
    double link_free_s, released_s, fade_ends_s;
    struct {
        double until_s;
        int left;
    } burst;
    struct {
        double from_s, to_s, until_s;
    } jitter;
    struct {
        double next_signal_s, last_signal_s;
        unsigned signals;
        bool above_target;
    } aqm;
};

/* Takes the packet, and either schedules or frees it. */
void line_accept(struct line *line, struct packet *packet, double now_s);

/* When the next packet is due; infinity if there is none. */
double line_next_due_s(struct line *line);

/* Hands over the next packet. There must be one. */
struct packet *line_take(struct line *line);

#endif
