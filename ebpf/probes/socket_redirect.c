// Redirects the sandbox's connections to its relay, and records the process that owns each socket.
#include "path.h"

enum { MAP_SOCKMAP = 15, SK_DROP = 0, SK_PASS = 1, AF_INET = 2, IPPROTO_TCP = 6, IPPROTO_UDP = 17, TCP_SYN_SENT = 2 };

static long (*const bpf_sk_release)(void *socket) = (void *)86;
static long (*const bpf_sk_assign)(void *context, void *socket, u64 flags) = (void *)124;

// `struct bpf_sk_lookup` of include/uapi/linux/bpf.h.
struct socket_lookup {
	u64 socket;
	u32 family, protocol, remote_v4, remote_v6[4], remote_port, local_v4, local_v6[4], local_port;
};

struct {
	MAP_NUMBER(type, MAP_SOCKMAP);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u32);
} listener SEC(".maps");

// A prefix of a record whose tail is the encoded path of the program.
struct socket_owner {
	u8 bytes[SOCKET_OWNER_BYTES];
};

// The key is the source port and, for TCP, the destination port and the last four bytes of the
// destination address.
struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 8192);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct socket_owner);
} socket_owners SEC(".maps");

// Every address is local in the sandbox. Loopback and the sandbox's own addresses are not redirected.
SEC("sk_lookup") int redirect_connection(struct socket_lookup *lookup)
{
	if (lookup->protocol != IPPROTO_TCP)
		return SK_PASS;
	// On those addresses the relay's port must appear closed, because test suites assume that it is.
	int local_verdict = lookup->local_port == RELAY_PORT ? SK_DROP : SK_PASS;
	if (lookup->family == AF_INET) {
		u32 address = __builtin_bswap32(lookup->local_v4);
		if (address >> 24 == 127 || address == SANDBOX_V4)
			return local_verdict;
	} else {
		u32 first_word = __builtin_bswap32(lookup->local_v6[0]);
		u32 last_word = __builtin_bswap32(lookup->local_v6[3]);
		int has_zero_middle = !lookup->local_v6[1] && !lookup->local_v6[2];
		if (has_zero_middle && ((!first_word && last_word == 1) ||
					(first_word == SANDBOX_V6_FIRST && last_word == SANDBOX_V6_LAST)))
			return local_verdict;
	}
	u32 zero = 0;
	void *socket = bpf_map_lookup_elem(&listener, &zero);
	if (socket) {
		bpf_sk_assign(lookup, socket, 0);
		bpf_sk_release(socket);
	}
	return SK_PASS;
}

// This runs in the sending process, before the relay can receive the packet.
TRACEPOINT(net_dev_queue)
{
	struct task_struct *task = bpf_get_current_task_btf();
	if (!is_workload_task(task))
		return 0;
	struct sock *socket = ((struct sk_buff *)args[0])->sk;
	if (!socket)
		return 0;
	struct sock_common *common = &socket->__sk_common;
	if (READ(common, skc_net.net) != task->nsproxy->net_ns)
		return 0;
	u64 key = (u64)READ(common, skc_num) << 48;
	if (READ(common, skc_state) == TCP_SYN_SENT) {
		// A retransmitted SYN is sent from a timer, in the context of an unrelated process.
		if (!READ(socket, sk_lock.owned))
			return 0;
		u32 address = READ(common, skc_daddr);
		if (READ(common, skc_family) != AF_INET)
			bpf_probe_read_kernel(&address, sizeof address, (void *)&common->skc_v6_daddr + 12);
		key |= (u64)__builtin_bswap16(READ(common, skc_dport)) << 32 | __builtin_bswap32(address);
	} else if (READ(socket, sk_protocol) != IPPROTO_UDP) {
		return 0;
	}
	struct record *record = begin_task_record(task, 0);
	if (!record)
		return 0;
	struct mm_struct *memory = READ(task, mm);
	append_path(record, &READ(memory, exe_file)->f_path);
	bpf_map_update_elem(&socket_owners, &key, &record->header, 0);
	return 0;
}
