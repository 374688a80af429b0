#include "line.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double CODEL_INTERVAL_S = 0.1; /* RFC 8289 */
/* Jitter drifts over several times its own size, so it bends the packets' spacing only a little. */
static const double JITTER_PERIODS = 8;
/* A run of losses that waited for its packets would swallow retransmissions, as an outage does. */
static const double LONGEST_BURST_S = 0.005;

static void append(struct packet_list *list, struct packet *packet)
{
    packet->next = NULL;
    if (list->first) {
        packet->due_s = fmax(packet->due_s, list->last->due_s);
        list->last->next = packet;
    } else {
        list->first = packet;
    }
    list->last = packet;
}

static double first_due_s(const struct packet_list *list)
{
    return list->first ? list->first->due_s : INFINITY;
}

/* CoDel's control law, for a packet that leaves the queue at `leaves_s`. */
static bool aqm_signals(struct line *line, double leaves_s, double waited_s)
{
    if (!line->settings.aqm_target_s || waited_s < line->settings.aqm_target_s) {
        line->aqm.above_target = false;
        return false;
    }
    if (!line->aqm.above_target) {
        bool recent = leaves_s - line->aqm.last_signal_s < 16 * CODEL_INTERVAL_S;
        line->aqm.signals = recent && line->aqm.signals > 2 ? line->aqm.signals - 2 : 0;
        line->aqm.next_signal_s = leaves_s + CODEL_INTERVAL_S;
        line->aqm.above_target = true;
    }
    if (leaves_s < line->aqm.next_signal_s)
        return false;
    line->aqm.last_signal_s = leaves_s;
    line->aqm.next_signal_s += CODEL_INTERVAL_S / sqrt(++line->aqm.signals);
    return true;
}

/* A FIFO's departure times are known on arrival, so the queue needs no list of its own. */
static bool pass_bottleneck(struct line *line, struct packet *packet, double now_s)
{
    const struct line_settings *settings = &line->settings;
    double leaves_s = fmax(now_s, line->link_free_s), waited_s = leaves_s - now_s;

    if (waited_s * settings->rate_bps / 8 > settings->queue_bytes)
        return false;
    if (aqm_signals(line, leaves_s, waited_s)) {
        if (!packet_mark_congestion(packet))
            return false;
        line->counters.marks++;
    }
    line->counters.waited_s += waited_s;
    line->link_free_s =
        leaves_s + (packet->length + settings->overhead_bytes) * 8 / settings->rate_bps;
    packet->due_s = line->link_free_s;
    return true;
}

static double jitter_at_s(struct line *line, double time_s)
{
    double period_s = JITTER_PERIODS * line->settings.jitter_s;

    if (!period_s)
        return 0;
    if (time_s >= line->jitter.until_s) {
        line->jitter.from_s = line->jitter.to_s;
        line->jitter.to_s = drand48() * line->settings.jitter_s;
        line->jitter.until_s = time_s + period_s;
    }
    double left = (line->jitter.until_s - time_s) / period_s;
    return left * line->jitter.from_s + (1 - left) * line->jitter.to_s;
}

/* A new connection gets a new lane, or the one that has been idle longest. */
static struct lane *lane_of(struct line *line, struct packet *packet, double now_s)
{
    const struct line_settings *settings = &line->settings;
    struct lane *lane = line->lanes;

    if (!settings->legs && !settings->merged_acks && !settings->spike_s && !settings->flow_rate_bps)
        return lane;
    uint32_t ports = packet_ports(packet);
    for (struct lane *each = lane; each <= line->lanes + line->last_lane; each++) {
        if (each->ports == ports) {
            each->used_s = now_s;
            return each;
        }
        if (each->used_s < lane->used_s)
            lane = each;
    }
    if (line->last_lane + 1 < MOST_LANES)
        lane = &line->lanes[++line->last_lane];
    *lane = (struct lane){.ports = ports, .used_s = now_s, .waiting = lane->waiting};
    return lane;
}

static unsigned leg_of(const struct line *line, const struct lane *lane)
{
    uint32_t mixed = lane->ports * 0x9e3779b1u;

    mixed = (mixed ^ mixed >> 15) * 0x9e3779b1u;
    return line->settings.legs ? (mixed >> 16) % (unsigned)line->settings.legs : 0;
}

static bool lost_in_burst(struct line *line, double now_s)
{
    const struct line_settings *settings = &line->settings;

    if (settings->burst_share && drand48() < settings->burst_share) {
        line->burst.left = lround(settings->burst_packets * (0.5 + drand48()));
        line->burst.until_s = now_s + LONGEST_BURST_S;
    }
    return now_s < line->burst.until_s && line->burst.left-- > 0;
}

static bool lost_in_fade(struct line *line, double now_s)
{
    const struct line_settings *settings = &line->settings;

    if (!settings->fade_s)
        return false;
    while (line->fade_ends_s < now_s)
        line->fade_ends_s += settings->fade_s - settings->fade_gap_s * log(1 - drand48());
    return now_s > line->fade_ends_s - settings->fade_s;
}

static bool pass_flow_shaper(const struct line *line, struct lane *lane, struct packet *packet)
{
    double bytes_per_s = line->settings.flow_rate_bps / 8;
    double leaves_s = fmax(packet->due_s, lane->link_free_s);

    if ((leaves_s - packet->due_s) * bytes_per_s > line->settings.flow_queue_bytes)
        return false;
    packet->due_s = lane->link_free_s = leaves_s + packet->length / bytes_per_s;
    return true;
}

static bool pass_stall(struct line *line, struct packet *packet)
{
    const struct line_settings *settings = &line->settings;
    double into_s = packet->due_s - settings->stall_at_s;

    if (settings->stall_period_s && into_s > 0)
        into_s = fmod(into_s, settings->stall_period_s);
    if (into_s >= 0 && into_s < settings->stall_s) {
        line->counters.stalled++;
        if (!settings->release_bps)
            return false;
        line->released_s = fmax(line->released_s, packet->due_s + settings->stall_s - into_s);
    }
    if (line->released_s > packet->due_s)
        packet->due_s = line->released_s += packet->length * 8 / settings->release_bps;
    return true;
}

/* All that may drop a packet or make it queue. False if it is lost. */
static bool pass(struct line *line, struct lane *lane, struct packet *packet, double now_s)
{
    const struct line_settings *settings = &line->settings;
    bool faulty = now_s >= settings->faults_from_s;
    bool exposed = faulty && !(settings->bursts_on_first_leg && leg_of(line, lane));

    if (exposed && (lost_in_burst(line, now_s) || lost_in_fade(line, now_s))) {
        line->counters.burst_drops++;
        return false;
    }
    bool limited = settings->rate_bps && now_s >= settings->rate_from_s;
    if ((limited && !pass_bottleneck(line, packet, now_s)) ||
        (faulty && settings->flow_rate_bps && !pass_flow_shaper(line, lane, packet))) {
        line->counters.queue_drops++;
        return false;
    }
    return pass_stall(line, packet);
}

static void travel(struct line *line, struct lane *lane, struct packet *packet)
{
    const struct line_settings *settings = &line->settings;
    bool stepped = settings->step_at_s && packet->due_s >= settings->step_at_s;

    line->counters.stepped += stepped;
    packet->due_s += jitter_at_s(line, packet->due_s);
    packet->due_s += stepped ? settings->stepped_delay_s : settings->delay_s;
    if (settings->legs > 1) {
        unsigned leg = leg_of(line, lane);
        double rank = fmod(leg + settings->first_leg_rank, settings->legs);
        packet->due_s += settings->leg_spread_s * rank / (settings->legs - 1);
        packet_mark_leg(packet, leg);
    }
    lane->packets++;
    if (lane->packets > settings->spike_after_packets &&
        lane->packets <= 3 * settings->spike_after_packets)
        packet->due_s += settings->spike_s;
    if (settings->batch_s)
        packet->due_s = ceil(packet->due_s / settings->batch_s) * settings->batch_s;
}

/* As a cable modem's ACK filter does: a newer ACK takes the place of one that still waits. */
static bool merge_ack(struct line *line, struct lane *lane, struct packet *packet)
{
    struct packet *last = lane->waiting.first ? lane->waiting.last : NULL;

    if (!last || ++lane->acks_in_last > line->settings.merged_acks || last->due_s < packet->due_s ||
        !packet_supersedes(packet, last)) {
        lane->acks_in_last = 1;
        return false;
    }
    memcpy(last->frame, packet->frame, last->length);
    line->counters.merged++;
    return true;
}

void line_accept(struct line *line, struct packet *packet, double now_s)
{
    const struct line_settings *settings = &line->settings;
    struct lane *lane = lane_of(line, packet, now_s);

    line->counters.accepted++;
    packet->due_s = now_s;
    if (!pass(line, lane, packet, now_s)) {
        free(packet);
        return;
    }
    travel(line, lane, packet);
    if (now_s >= settings->faults_from_s && drand48() < settings->reorder_share) {
        line->counters.reordered++;
        packet->due_s += settings->reorder_delay_s;
        append(&line->held_back, packet);
    } else if (merge_ack(line, lane, packet)) {
        free(packet);
    } else {
        append(&lane->waiting, packet);
    }
}

static struct packet_list *next_list(struct line *line)
{
    struct packet_list *next = &line->held_back;

    for (int i = 0; i <= line->last_lane; i++) {
        if (first_due_s(&line->lanes[i].waiting) < first_due_s(next))
            next = &line->lanes[i].waiting;
    }
    return next;
}

double line_next_due_s(struct line *line)
{
    return first_due_s(next_list(line));
}

struct packet *line_take(struct line *line)
{
    struct packet_list *list = next_list(line);
    struct packet *packet = list->first;

    list->first = packet->next;
    return packet;
}
