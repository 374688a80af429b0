/* Ethernet frames in the relay, and the few edits that it makes to them. */
#ifndef RELAY_PACKET_H
#define RELAY_PACKET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct packet {
    struct packet *next;
    double due_s;
    size_t length;
    uint8_t frame[];
};

enum tcp_number { TCP_SEQUENCE = 4, TCP_ACKNOWLEDGMENT = 8 }; /* offsets in the header */

/* Sets ECN's congestion mark. False if the packet's sender did not ask for marks. */
bool packet_mark_congestion(struct packet *packet);

/* Adds to one of TCP's numbers and leaves the SACK blocks alone, as some firewalls do. */
void packet_shift(struct packet *packet, enum tcp_number number, uint32_t amount);

/* Both TCP ports as one number, or zero. */
uint32_t packet_ports(struct packet *packet);

/* Whether both are bare ACKs, and the newer says all that the older does and more. */
bool packet_supersedes(struct packet *newer, struct packet *older);

/* Writes a leg's number into the source MAC address, where the router's rules can see it. */
void packet_mark_leg(struct packet *packet, uint8_t leg);

#endif
