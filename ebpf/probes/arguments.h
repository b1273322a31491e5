// Records that are built from a system call's arguments when it returns.
#pragma once
#include "syscalls.h"
#include "opens.h"

struct syscall_context {
	struct syscall_spec spec;
	i64 result;
	// The six arguments, then the values of ARGUMENT_CWD and ARGUMENT_ZERO.
	u64 arguments[8];
};

INLINE void fill_syscall_context(struct syscall_context *call, struct syscall_spec *spec, struct pt_regs *registers,
				 i64 result)
{
	*call = (struct syscall_context){ *spec, result };
	copy_arguments(call->arguments, registers);
	call->arguments[ARGUMENT_CWD] = AT_FDCWD;
}

#define ARGUMENT(call, field) (call)->arguments[(call)->spec.field & 7]

// Returns the first byte of the string. A failed read appends an empty string.
INLINE u8 append_user_string(struct record *record, u64 string)
{
	u8 *end = reserve_tail(record, PATH_MAX);
	if (!end)
		return 0;
	long length = bpf_probe_read_user_str(end, PATH_MAX, (void *)string);
	record->header.tail_size += length > 0 ? length : 1;
	return *end;
}

static __attribute__((noinline)) void append_user_name(struct record *record, int directory_fd, u64 name)
{
	append_base(record, directory_fd, append_user_string(record, name) == '/');
}

INLINE int send_open(struct task_struct *task, struct syscall_context *call)
{
	u8 action = call->spec.action;
	if (action == ACTION_EXECUTE && call->result >= 0)
		return 0;
	u64 flags = ARGUMENT(call, flags), name = ARGUMENT(call, name);
	if (action == ACTION_OPEN_HOW)
		bpf_probe_read_user(&flags, sizeof flags, (void *)flags);
	flags = action == ACTION_CREATE ? O_WRONLY : action == ACTION_EXECUTE ? FMODE_EXEC : flags & ~FMODE_EXEC;

	struct record *record = begin_task_record(task, KIND_OPEN);
	if (!record)
		return 0;
	struct file *file = get_file(task, call->result);
	record->header.first_value = call->result < 0 ? call->result : 0;
	record->header.second_value = compute_open_bits(flags, file);
	if (!has_path(file)) {
		append_user_name(record, ARGUMENT(call, directory), name);
		return send_record(record);
	}
	append_path(record, &file->f_path);
	u32 size_without_name = record->header.tail_size;
	if (append_user_string(record, name) != '/')
		record->header.tail_size = size_without_name;
	return send_record(record);
}

INLINE int send_change(struct task_struct *task, struct syscall_context *call)
{
	if (call->spec.change > CHANGE_MAP && call->result != -EROFS)
		return 0;
	struct record *record = begin_task_record(task, KIND_COMPLETED_CHANGE);
	if (!record)
		return 0;
	u8 change = call->spec.change;
	if (change == CHANGE_DELETE && ARGUMENT(call, flags) & AT_REMOVEDIR)
		change = CHANGE_RMDIR;
	if (change == CHANGE_RENAME && ARGUMENT(call, flags) & RENAME_EXCHANGE)
		change = CHANGE_EXCHANGE;
	record->header.first_value = change;
	record->header.second_value = call->result;
	append_user_name(record, ARGUMENT(call, directory), ARGUMENT(call, name));
	if (change == CHANGE_SYMLINK)
		append_user_string(record, ARGUMENT(call, second_name));
	else if (call->spec.second_name != ARGUMENT_ZERO)
		append_user_name(record, ARGUMENT(call, second_directory), ARGUMENT(call, second_name));
	return send_record(record);
}
