// Probes on kernel functions. Unlike probes on system calls, they read the kernel's copy of each
// path, for every system call that reaches the function.
//
// The including file defines how they attach, and the names that differ between kernel versions:
//   ON_ENTRY(function)   a probe with the function's `args`
//   ON_EXIT(function)    a probe with its `args` and read_return_value(args)
//   ON_RESULT(function)  a probe with only read_return_value(args)
#pragma once
#include "arguments.h"
#include "attributes.h"
#include "process.h"
#include "sockets.h"

// The dentry that each thread is creating, by thread id. It has an inode once the call has succeeded.
struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, 4096);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u64);
} new_entries SEC(".maps");

INLINE void save_new_entry(u64 dentry)
{
	u32 thread_id = bpf_get_current_task_btf()->pid;
	bpf_map_update_elem(&new_entries, &thread_id, &dentry, 0);
}

// Sends the attributes of the entry that save_new_entry() stored. Returns 0 if it stored none, or
// if `result` is an error.
INLINE int send_new_attributes(int result)
{
	u32 thread_id = bpf_get_current_task_btf()->pid;
	struct dentry **saved = bpf_map_lookup_elem(&new_entries, &thread_id);
	if (!saved)
		return 0;
	struct dentry *dentry = *saved;
	bpf_map_delete_elem(&new_entries, &thread_id);
	if (result)
		return 0;
	send_attributes(READ(dentry, d_inode));
	return 1;
}

INLINE int send_change_result(int result)
{
	struct record *record = begin_record(KIND_CHANGE_RESULT);
	if (!record)
		return 0;
	record->header.first_value = result;
	return send_record(record);
}

INLINE int handle_syscall_exit(struct pt_regs *registers, i64 result)
{
	capture_write(registers, result);
	struct syscall_spec *spec = find_syscall_spec(registers);
	if (!spec)
		return 0;
	if (creates_node(spec) && send_new_attributes(result))
		send_change_result(0);
	// A read-only mount, or seccomp, denies these calls before they reach a hooked function.
	int is_denied_change = result == -EROFS && spec->action == ACTION_CHANGE && spec->change >= CHANGE_CHOWN;
	if (!is_denied_change && !(result == -EPERM && spec->action == ACTION_EXECUTE))
		return send_syscall(spec, registers, result);
	struct task_struct *task = bpf_get_current_task_btf();
	if (!is_workload_task(task))
		return 0;
	struct syscall_context call;
	fill_syscall_context(&call, spec, registers, result);
	if (is_denied_change)
		send_change(task, &call);
	else
		send_open(task, &call);
	return send_syscall(spec, registers, result);
}

// For functions that take a socket, an address and its size.
#define DEFINE_ADDRESS_PROBE(kind, function)                                                                \
	ON_EXIT(function)                                                                                   \
	{                                                                                                   \
		return send_address(kind, (int)read_return_value(args), READ((struct socket *)args[0], sk), \
				    (void *)args[1], (u32)args[2]);                                         \
	}

// The two inet_ functions handle both IPv4 and IPv6.
DEFINE_ADDRESS_PROBE(KIND_CONNECT, inet_stream_connect)
DEFINE_ADDRESS_PROBE(KIND_CONNECT, inet_dgram_connect)
DEFINE_ADDRESS_PROBE(KIND_CONNECT, unix_stream_connect)
DEFINE_ADDRESS_PROBE(KIND_CONNECT, unix_dgram_connect)
DEFINE_ADDRESS_PROBE(KIND_LISTEN, unix_bind)

// A message with an explicit destination address needs no connect.
#define DEFINE_MESSAGE_PROBE(function, socket)                                                 \
	ON_EXIT(function)                                                                      \
	{                                                                                      \
		struct msghdr *message = (void *)args[1];                                      \
		return send_address(KIND_MESSAGE, (int)read_return_value(args), socket,        \
				    READ(message, msg_name), (u32)READ(message, msg_namelen)); \
	}

DEFINE_MESSAGE_PROBE(udp_sendmsg, (void *)args[0])
DEFINE_MESSAGE_PROBE(udpv6_sendmsg, (void *)args[0])
DEFINE_MESSAGE_PROBE(tcp_sendmsg_fastopen, (void *)args[0])
DEFINE_MESSAGE_PROBE(unix_dgram_sendmsg, READ((struct socket *)args[0], sk))

ON_EXIT(inet_listen)
{
	return send_listening(READ((struct socket *)args[0], sk), (int)read_return_value(args));
}

INLINE const char *get_filename_text(u64 filename)
{
	return READ((struct filename *)filename, name);
}

ON_EXIT(OPEN_FUNCTION)
{
	struct record *record = begin_record(KIND_OPEN);
	if (!record)
		return 0;
	int flags = READ((struct open_flags *)args[2], open_flag);
	u64 result = read_return_value(args);
	int has_failed = result >= -(u64)MAX_ERRNO;
	// A successful open for exec is reported by the exec record.
	if (flags & FMODE_EXEC && !has_failed)
		return 0;

	struct file *file = has_failed ? NULL : (void *)result;
	record->header.first_value = has_failed ? result : 0;
	record->header.second_value = compute_open_bits(flags, file);
	const char *name = get_filename_text(args[1]);
	if (has_path(file)) {
		append_path(record, &file->f_path);
		if (is_absolute(name))
			append_string(record, name, PATH_MAX);
	} else {
		append_name(record, args[0], name);
	}
	return send_record(record);
}

INLINE struct record *begin_change(i64 change)
{
	struct record *record = begin_record(KIND_CHANGE_REQUEST);
	if (record)
		record->header.first_value = change;
	return record;
}

// `call_function` takes a directory descriptor and a name, which it may free before it returns.
// `lsm_hook` takes the resolved directory and dentry. Unlike a vfs_ function, overlayfs does not
// call it again for the underlying layer.
#define DEFINE_ENTRY_PROBES(change, call_function, lsm_hook)              \
	ON_ENTRY(call_function)                                           \
	{                                                                 \
		struct record *record = begin_change(change);             \
		if (!record)                                              \
			return 0;                                         \
		append_name(record, args[0], get_filename_text(args[1])); \
		return send_record(record);                               \
	}                                                                 \
	ON_ENTRY(lsm_hook)                                                \
	{                                                                 \
		struct record *record = begin_change(change);             \
		if (!record)                                              \
			return 0;                                         \
		if (change == CHANGE_MKDIR)                               \
			save_new_entry(args[1]);                          \
		append_entry(record, (void *)args[0], (void *)args[1]);   \
		return send_record(record);                               \
	}                                                                 \
	ON_RESULT(call_function)                                          \
	{                                                                 \
		int result = read_return_value(args);                     \
		if (change == CHANGE_MKDIR)                               \
			send_new_attributes(result);                      \
		return send_change_result(result);                        \
	}

DEFINE_ENTRY_PROBES(CHANGE_DELETE, UNLINK_FUNCTION, security_path_unlink)
DEFINE_ENTRY_PROBES(CHANGE_MKDIR, MKDIR_FUNCTION, security_path_mkdir)
DEFINE_ENTRY_PROBES(CHANGE_RMDIR, RMDIR_FUNCTION, security_path_rmdir)

INLINE struct record *begin_rename(u32 flags)
{
	return begin_change(flags & RENAME_EXCHANGE ? CHANGE_EXCHANGE : CHANGE_RENAME);
}

ON_ENTRY(RENAME_FUNCTION)
{
	struct record *record = begin_rename(args[4]);
	if (!record)
		return 0;
	append_name(record, args[0], get_filename_text(args[1]));
	append_name(record, args[2], get_filename_text(args[3]));
	return send_record(record);
}

ON_ENTRY(security_path_rename)
{
	struct record *record = begin_rename(args[4]);
	if (!record)
		return 0;
	append_entry(record, (void *)args[0], (void *)args[1]);
	append_entry(record, (void *)args[2], (void *)args[3]);
	return send_record(record);
}

ON_RESULT(RENAME_FUNCTION)
{
	return send_change_result(read_return_value(args));
}

ON_ENTRY(LINK_FUNCTION)
{
	struct record *record = begin_change(CHANGE_LINK);
	if (!record)
		return 0;
	append_name(record, args[0], get_filename_text(args[1]));
	append_name(record, args[2], get_filename_text(args[3]));
	return send_record(record);
}

// The kernel has already verified that both paths are on the same mount.
ON_ENTRY(security_path_link)
{
	struct record *record = begin_change(CHANGE_LINK);
	if (!record)
		return 0;
	append_entry(record, (void *)args[1], (void *)args[0]);
	append_entry(record, (void *)args[1], (void *)args[2]);
	return send_record(record);
}

ON_RESULT(LINK_FUNCTION)
{
	return send_change_result(read_return_value(args));
}

ON_ENTRY(SYMLINK_FUNCTION)
{
	struct record *record = begin_change(CHANGE_SYMLINK);
	if (!record)
		return 0;
	append_name(record, args[1], get_filename_text(args[2]));
	append_string(record, get_filename_text(args[0]), PATH_MAX);
	return send_record(record);
}

ON_ENTRY(security_path_symlink)
{
	struct record *record = begin_change(CHANGE_SYMLINK);
	if (!record)
		return 0;
	save_new_entry(args[1]);
	append_entry(record, (void *)args[0], (void *)args[1]);
	append_string(record, (void *)args[2], PATH_MAX);
	return send_record(record);
}

ON_RESULT(SYMLINK_FUNCTION)
{
	int result = read_return_value(args);
	send_new_attributes(result);
	return send_change_result(result);
}

// An open that creates a file also calls this hook. handle_syscall_exit() sends the result.
ON_ENTRY(security_path_mknod)
{
	struct syscall_spec *spec = find_syscall_spec(bpf_task_pt_regs(bpf_get_current_task_btf()));
	struct record *record = spec && creates_node(spec) ? begin_change(CHANGE_MKNOD) : NULL;
	if (!record)
		return 0;
	save_new_entry(args[1]);
	append_entry(record, (void *)args[0], (void *)args[1]);
	return send_record(record);
}

INLINE int send_completed_change(i64 change, struct path *path, i64 result)
{
	if (!result && (change == CHANGE_CHMOD || change == CHANGE_CHOWN)) {
		struct dentry *dentry = READ(path, dentry);
		send_attributes(READ(dentry, d_inode));
	}
	struct record *record = begin_record(KIND_COMPLETED_CHANGE);
	if (!record)
		return 0;
	record->header.first_value = change;
	record->header.second_value = result;
	append_path(record, path);
	return send_record(record);
}

// These two functions handle both the path and the descriptor variants of their system calls.
ON_EXIT(chmod_common)
{
	return send_completed_change(CHANGE_CHMOD, (void *)args[0], (int)read_return_value(args));
}

ON_EXIT(chown_common)
{
	return send_completed_change(CHANGE_CHOWN, (void *)args[0], (int)read_return_value(args));
}

// ftruncate needs no probe, because its descriptor has already produced a write record.
ON_EXIT(vfs_truncate)
{
	return send_completed_change(CHANGE_TRUNCATE, (void *)args[0], (int)read_return_value(args));
}

// The protection flags are ignored, because mprotect can make the mapping writable later.
ON_EXIT(vm_mmap_pgoff)
{
	struct file *file = (void *)args[0];
	if (!file || !(args[4] & MAP_SHARED) || !(READ(file, f_mode) & FMODE_WRITE))
		return 0;
	return send_completed_change(CHANGE_MAP, &file->f_path, read_return_value(args));
}
