// The table of system calls, and KIND_SYSCALL records. See syscall_table.rs.
#pragma once
#include "record.h"

struct syscall_table {
	struct syscall_spec specs[SYSCALL_TABLE_LENGTH];
};

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct syscall_table);
} syscall_table SEC(".maps");

INLINE struct syscall_spec *find_syscall_spec(struct pt_regs *registers)
{
	// The kernel ignores the upper 32 bits of the system call number.
	u64 number = (u32)registers->orig_ax;
	u32 zero = 0;
	struct syscall_table *table = bpf_map_lookup_elem(&syscall_table, &zero);
	OPAQUE(number);
	return table && number < SYSCALL_TABLE_LENGTH ? &table->specs[number] : NULL;
}

// Returns whether the system call can create a named pipe or a socket file.
INLINE int creates_node(struct syscall_spec *spec)
{
	return spec->action == ACTION_BIND || (spec->action == ACTION_CHANGE && spec->change == CHANGE_MKNOD);
}

INLINE void copy_arguments(u64 *arguments, struct pt_regs *registers)
{
	arguments[0] = registers->di;
	arguments[1] = registers->si;
	arguments[2] = registers->dx;
	arguments[3] = registers->r10;
	arguments[4] = registers->r8;
	arguments[5] = registers->r9;
}

INLINE int send_syscall(struct syscall_spec *spec, struct pt_regs *registers, i64 result)
{
	if (!spec->record_mode || (spec->record_mode == RECORD_FAILURES && result >= 0))
		return 0;
	struct record *record = begin_record(KIND_SYSCALL);
	if (!record)
		return 0;
	record->header.first_value = result;
	record->header.second_value = (int)registers->orig_ax;
	copy_arguments((void *)record->tail, registers);
	record->header.tail_size = 6 * sizeof(u64);
	return send_record(record);
}
