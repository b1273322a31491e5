// Records of connections, datagrams and listening sockets.
#pragma once
#include "record.h"

enum { MAX_ADDRESS_BYTES = 110 };

// `address` must point to kernel memory.
static __attribute__((noinline)) int send_address(u32 kind, i64 result, struct sock *socket, void *address, u64 size)
{
	struct record *record = address ? begin_record(kind) : NULL;
	if (!record)
		return 0;
	record->header.first_value = result;
	record->header.second_value = READ(socket, sk_protocol);
	OPAQUE(size);
	if (size > MAX_ADDRESS_BYTES)
		size = MAX_ADDRESS_BYTES;
	bpf_probe_read_kernel(record->tail, size, address);
	record->header.tail_size = size;
	return send_record(record);
}

INLINE int send_listening(struct sock *socket, i64 result)
{
	struct sock_common *common = &socket->__sk_common;
	// This layout is compatible with both sockaddr_in and sockaddr_in6.
	struct {
		u16 family, port;
		u32 v4;
		u8 v6[16];
	} address = { READ(common, skc_family), __builtin_bswap16(READ(common, skc_num)), READ(common, skc_rcv_saddr) };
	bpf_probe_read_kernel(address.v6, sizeof address.v6, &common->skc_v6_rcv_saddr);
	return send_address(KIND_LISTEN, result, socket, &address, sizeof address);
}
