/*
 * tcpdiag-relay SENDER_FD RECEIVER_FD [SETTING=NUMBER]...
 *
 * Carries frames between two open TAP devices, as a long path would, for kernels without netem.
 * A direction's settings are those of line.h, after `onward.` or `back.`.
 * When its standard input closes it prints its counters as JSON and ends.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "line.h"

enum { FORWARD, BACKWARD, DIRECTIONS };
enum { LARGEST_FRAME_BYTES = 65536 };
/* Few enough that a burst in one direction does not hold up the other. */
enum { FRAMES_PER_TURN = 32 };
/* A wake-up costs more than a packet, so packets due this close together share one. */
static const double SHORTEST_SLEEP_S = 60e-6;
/* Later than this is the machine's doing, and shows in the RTT. */
static const double NOTICEABLY_LATE_S = 2e-3;

static struct line lines[DIRECTIONS];
static int taps[DIRECTIONS]; /* where each direction's frames come from */
static double sequence_shift, seed;
static unsigned long delivered, late, unintended_drops;
static double worst_lateness_s;

static double clock_s(void)
{
    static double start_s;
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    double now_s = now.tv_sec + now.tv_nsec / 1e9;
    if (!start_s)
        start_s = now_s;
    return now_s - start_s;
}

static void parse_setting(const char *argument)
{
    const struct {
        const char *prefix;
        double *value;
    } known[] = {
#define BOTH_WAYS(name)                                                                            \
    {"onward." #name "=", &lines[FORWARD].settings.name},                                          \
        {"back." #name "=", &lines[BACKWARD].settings.name},
        LINE_SETTINGS(BOTH_WAYS)
#undef BOTH_WAYS
            {"sequence_shift=", &sequence_shift},
        {"seed=", &seed},
    };

    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        size_t length = strlen(known[i].prefix);
        if (!strncmp(argument, known[i].prefix, length) &&
            sscanf(argument + length, "%lf", known[i].value) == 1)
            return;
    }
    errx(2, "bad setting: %s", argument);
}

static void receive(int direction)
{
    static uint8_t frame[LARGEST_FRAME_BYTES];
    uint32_t shift = sequence_shift;

    for (int i = 0; i < FRAMES_PER_TURN; i++) {
        ssize_t length = read(taps[direction], frame, sizeof frame);
        if (length < 0 && errno == EAGAIN)
            return;
        if (length < 0)
            err(1, "read");
        struct packet *packet = malloc(sizeof *packet + length);
        if (!packet)
            err(1, "malloc");
        packet->length = length;
        memcpy(packet->frame, frame, length);
        if (shift && direction == FORWARD)
            packet_shift(packet, TCP_SEQUENCE, shift);
        else if (shift)
            packet_shift(packet, TCP_ACKNOWLEDGMENT, -shift);
        line_accept(&lines[direction], packet, clock_s());
    }
}

static void deliver(int direction)
{
    struct line *line = &lines[direction];
    double now_s = clock_s();

    for (int i = 0; i < FRAMES_PER_TURN && line_next_due_s(line) <= now_s; i++) {
        struct packet *packet = line_take(line);
        worst_lateness_s = fmax(worst_lateness_s, now_s - packet->due_s);
        late += now_s - packet->due_s > NOTICEABLY_LATE_S;
        if (write(taps[!direction], packet->frame, packet->length) < 0)
            unintended_drops++;
        else
            delivered++;
        free(packet);
    }
}

static struct timespec time_to_sleep(void)
{
    double due_s = fmin(line_next_due_s(&lines[FORWARD]), line_next_due_s(&lines[BACKWARD]));
    double left_s = due_s - clock_s();
    double sleep_s = left_s <= 0 ? 0 : fmin(fmax(left_s, SHORTEST_SLEEP_S), 0.5);

    return (struct timespec){.tv_nsec = sleep_s * 1e9};
}

static void print_counters(void)
{
    const struct line_counters *onward = &lines[FORWARD].counters;
    const struct line_counters *back = &lines[BACKWARD].counters;

    printf("{\"delivered\": %lu, \"queue_drops\": %lu, \"marks\": %lu, \"reordered\": %lu, ",
           delivered, onward->queue_drops, onward->marks, onward->reordered);
    printf("\"stepped\": %lu, \"stalled\": %lu, \"burst_drops\": %lu, \"merged_acks\": %lu, ",
           onward->stepped + back->stepped, onward->stalled + back->stalled, onward->burst_drops,
           back->merged);
    printf("\"back_drops\": %lu, \"back_wait_s\": %.6f, ", back->queue_drops,
           back->waited_s / fmax(back->accepted - back->queue_drops, 1));
    printf("\"unintended_drops\": %lu, \"late\": %lu, \"worst_lateness_s\": %.6f}\n",
           unintended_drops, late, worst_lateness_s);
}

int main(int argc, char **argv)
{
    struct pollfd waits[DIRECTIONS + 1] = {[DIRECTIONS] = {STDIN_FILENO, POLLIN, 0}};

    if (argc < 1 + DIRECTIONS)
        errx(2, "usage: tcpdiag-relay SENDER_FD RECEIVER_FD [SETTING=NUMBER]...");
    for (int i = 1 + DIRECTIONS; i < argc; i++)
        parse_setting(argv[i]);
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        taps[direction] = atoi(argv[1 + direction]);
        if (fcntl(taps[direction], F_SETFL, O_NONBLOCK))
            err(2, "descriptor %s", argv[1 + direction]);
        waits[direction] = (struct pollfd){taps[direction], POLLIN, 0};
    }
    srand48(seed);

    while (!waits[DIRECTIONS].revents) {
        struct timespec timeout = time_to_sleep();
        if (ppoll(waits, DIRECTIONS + 1, &timeout, NULL) < 0 && errno != EINTR)
            err(1, "ppoll");
        for (int direction = 0; direction < DIRECTIONS; direction++) {
            if (waits[direction].revents)
                receive(direction);
            deliver(direction);
        }
    }
    print_counters();
    return 0;
}
