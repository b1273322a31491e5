// The probes for a host that allows only tracepoints, and for a VMM on any host. They build the same
// records as functions.h, from a system call's arguments when it returns.
#include "arguments.h"
#include "resolved.h"
#include "scheduler.h"
#include "sockets.h"

// Set by the loader.
volatile const u8 counts_traffic = 0;

// The protection flags are ignored, because mprotect can make the mapping writable later.
INLINE int send_map(struct task_struct *task, struct syscall_context *call)
{
	if ((ARGUMENT(call, flags) & (MAP_SHARED | MAP_ANONYMOUS)) != MAP_SHARED)
		return 0;
	struct file *file = get_file(task, ARGUMENT(call, directory));
	struct record *record = READ(file, f_mode) & FMODE_WRITE ?
		begin_task_record(task, KIND_COMPLETED_CHANGE) : NULL;
	if (!record)
		return 0;
	record->header.first_value = CHANGE_MAP;
	record->header.second_value = call->result;
	append_path(record, &file->f_path);
	return send_record(record);
}

struct socket_call {
	struct sock *socket;
	i64 result;
	u64 messages;
};

static __attribute__((noinline)) int send_user_address(u32 kind, struct socket_call *call, u64 address, u64 size)
{
	u8 address_copy[MAX_ADDRESS_BYTES] = {};
	OPAQUE(size);
	if (size > sizeof address_copy)
		size = sizeof address_copy;
	if (!address || bpf_probe_read_user(address_copy, size, (void *)address))
		return 0;
	return send_address(kind, call->result, call->socket, address_copy, size);
}

// Both a msghdr and an mmsghdr begin with an address and its size.
static long send_message_address(u32 index, struct socket_call *call)
{
	enum { MMSGHDR_SIZE = 64 };
	u64 message[2] = {};
	bpf_probe_read_user(message, sizeof message, (void *)call->messages + index * MMSGHDR_SIZE);
	return send_user_address(KIND_MESSAGE, call, message[0], (u32)message[1]);
}

INLINE int send_socket_call(struct task_struct *task, struct syscall_context *call)
{
	struct file *file = get_file(task, ARGUMENT(call, directory));
	struct inode *inode = READ(file, f_inode);
	if ((READ(inode, i_mode) & S_IFMT) != S_IFSOCK)
		return 0;
	struct socket *vfs_socket = READ(file, private_data);
	struct sock *socket = READ(vfs_socket, sk);
	struct socket_call socket_call = { socket, call->result, ARGUMENT(call, name) };
	u8 action = call->spec.action;
	u32 size = ARGUMENT(call, second_name);
	int is_unix = READ(socket, __sk_common.skc_family) == AF_UNIX;
	if (action == ACTION_LISTEN)
		return is_unix ? 0 : send_listening(socket, call->result);
	if (action == ACTION_BIND)
		return is_unix ? send_user_address(KIND_LISTEN, &socket_call, socket_call.messages, size) : 0;
	if (action == ACTION_CONNECT)
		return send_user_address(KIND_CONNECT, &socket_call, socket_call.messages, size);

	if (counts_traffic && call->result > 0 && action != ACTION_SEND_MESSAGES)
		add_to_counter(action == ACTION_READ ? COUNTER_RECEIVED_BYTES : COUNTER_SENT_BYTES, call->result);
	// A stream socket ignores a message's address, unless the flags have MSG_FASTOPEN.
	if (action >= ACTION_WRITE || (READ(socket, sk_type) != SOCK_DGRAM && !(ARGUMENT(call, flags) & MSG_FASTOPEN)))
		return 0;
	if (action == ACTION_SEND_TO)
		return send_user_address(KIND_MESSAGE, &socket_call, socket_call.messages, size);
	u32 message_count = action == ACTION_SEND_MESSAGES && call->result > 0 ? call->result : 1;
	bpf_loop(message_count < UIO_MAXIOV ? message_count : UIO_MAXIOV, send_message_address, &socket_call, 0);
	return 0;
}

// This runs for every system call on the host, so the cheap table lookup precedes the cgroup test.
TRACEPOINT(sys_exit)
{
	struct pt_regs *registers = (void *)args[0];
	struct syscall_spec *spec = find_syscall_spec(registers);
	if (!spec)
		return 0;
	if (spec->action) {
		struct task_struct *task = bpf_get_current_task_btf();
		if (!is_workload_task(task))
			return 0;
		struct syscall_context call;
		fill_syscall_context(&call, spec, registers, args[1]);
		if (call.spec.action <= ACTION_EXECUTE)
			send_open(task, &call);
		else if (call.spec.action == ACTION_CHANGE)
			send_change(task, &call);
		else if (call.spec.action == ACTION_MAP)
			send_map(task, &call);
		else
			send_socket_call(task, &call);
	}
	return send_syscall(spec, registers, args[1]);
}
