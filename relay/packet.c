#include "packet.h"

#include <net/ethernet.h>
#include <netinet/in.h>

enum { IPV4_BYTES = 20, IPV6_BYTES = 40, TCP_BYTES = 20 };
enum { IPV4_PROTOCOL = 9, IPV4_CHECKSUM = 10, IPV6_PROTOCOL = 6 };
enum { TCP_TIMESTAMP_BYTES = 12, LEG_BYTE = ETHER_ADDR_LEN + 4 };
enum { TCP_FLAGS = 13, TCP_CHECKSUM = 16, TCP_FLAG_ACK = 0x10 };
enum { IPV4_ECN_BITS = 0x03, IPV6_ECN_BITS = 0x30 };

static uint16_t read16(const uint8_t *at)
{
    return at[0] << 8 | at[1];
}

static uint32_t read32(const uint8_t *at)
{
    return (uint32_t)read16(at) << 16 | read16(at + 2);
}

static void write16(uint8_t *at, uint16_t value)
{
    at[0] = value >> 8;
    at[1] = value;
}

/* RFC 1624's incremental update. */
static void replace16(uint8_t *at, uint16_t value, uint8_t *checksum)
{
    uint32_t sum = (uint16_t)~read16(checksum) + (uint16_t)~read16(at) + value;
    sum = (sum & 0xffff) + (sum >> 16);
    write16(checksum, ~(sum + (sum >> 16)));
    write16(at, value);
}

static bool carries(const struct packet *packet, uint16_t ether_type, size_t header_bytes)
{
    return packet->length >= ETHER_HDR_LEN + header_bytes &&
           read16(packet->frame + 2 * ETHER_ADDR_LEN) == ether_type;
}

bool packet_mark_congestion(struct packet *packet)
{
    uint8_t *ip = packet->frame + ETHER_HDR_LEN;

    if (carries(packet, ETHERTYPE_IP, IPV4_BYTES) && ip[1] & IPV4_ECN_BITS) {
        replace16(ip, read16(ip) | IPV4_ECN_BITS, ip + IPV4_CHECKSUM);
        return true;
    }
    if (carries(packet, ETHERTYPE_IPV6, IPV6_BYTES) && ip[1] & IPV6_ECN_BITS) {
        ip[1] |= IPV6_ECN_BITS;
        return true;
    }
    return false;
}

static uint8_t *tcp_header(struct packet *packet)
{
    uint8_t *ip = packet->frame + ETHER_HDR_LEN;
    size_t ip_bytes;

    if (carries(packet, ETHERTYPE_IP, IPV4_BYTES) && ip[IPV4_PROTOCOL] == IPPROTO_TCP)
        ip_bytes = (ip[0] & 0x0f) * 4;
    else if (carries(packet, ETHERTYPE_IPV6, IPV6_BYTES) && ip[IPV6_PROTOCOL] == IPPROTO_TCP)
        ip_bytes = IPV6_BYTES;
    else
        return NULL;
    return packet->length >= ETHER_HDR_LEN + ip_bytes + TCP_BYTES ? ip + ip_bytes : NULL;
}

void packet_shift(struct packet *packet, enum tcp_number number, uint32_t amount)
{
    uint8_t *tcp = tcp_header(packet);

    if (!tcp || (number == TCP_ACKNOWLEDGMENT && !(tcp[TCP_FLAGS] & TCP_FLAG_ACK)))
        return;
    uint8_t *at = tcp + number;
    uint32_t value = read32(at) + amount;
    replace16(at, value >> 16, tcp + TCP_CHECKSUM);
    replace16(at + 2, value, tcp + TCP_CHECKSUM);
}

uint32_t packet_ports(struct packet *packet)
{
    uint8_t *tcp = tcp_header(packet);

    return tcp ? read32(tcp) : 0;
}

/* The header of a packet with no other flag, and no room for SACK blocks or data. */
static uint8_t *bare_ack(struct packet *packet)
{
    uint8_t *tcp = tcp_header(packet);

    if (!tcp || tcp[TCP_FLAGS] != TCP_FLAG_ACK)
        return NULL;
    return packet->frame + packet->length - tcp <= TCP_BYTES + TCP_TIMESTAMP_BYTES ? tcp : NULL;
}

bool packet_supersedes(struct packet *newer, struct packet *older)
{
    uint8_t *new = bare_ack(newer), *old = bare_ack(older);

    return new && old && newer->length == older->length && read32(new) == read32(old) &&
           (int32_t)(read32(new + TCP_ACKNOWLEDGMENT) - read32(old + TCP_ACKNOWLEDGMENT)) > 0;
}

void packet_mark_leg(struct packet *packet, uint8_t leg)
{
    if (packet->length > LEG_BYTE)
        packet->frame[LEG_BYTE] = leg;
}
