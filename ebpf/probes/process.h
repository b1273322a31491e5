// Exec and exit records.
#pragma once
#include "output.h"
#include "path.h"

enum { ARGUMENT_CHUNK_BYTES = 16 << 10 };

// Threads that exit concurrently can each see a live count of 0. Only the first to insert its process
// into this map sends a record.
struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 4096);
	MAP_TYPE(key, struct process_key);
	MAP_TYPE(value, u8);
} exited_processes SEC(".maps");

struct argument_area {
	struct record *record;
	u64 start, size;
};

static long send_argument_chunk(u32 index, struct argument_area *arguments)
{
	struct record *record = arguments->record;
	u64 offset = (u64)index * ARGUMENT_CHUNK_BYTES;
	if (offset >= arguments->size)
		return 1;
	u64 size = arguments->size - offset;
	OPAQUE(size);
	if (size > ARGUMENT_CHUNK_BYTES)
		size = ARGUMENT_CHUNK_BYTES;
	// The decoder detects a missing chunk from the sizes.
	if (bpf_probe_read_user(record->tail, size, (void *)(arguments->start + offset)))
		return 1;
	record->header.first_value = offset;
	record->header.tail_size = size;
	return send_record(record);
}

// The arguments and environment are read from the new program's stack. They cannot have been
// modified, because the process has one thread, which has not yet run in user space.
INLINE int send_exec(struct task_struct *task, struct linux_binprm *binprm)
{
	if (!is_workload_task(task))
		return 0;
	finish_output_capture(task);
	start_output_capture(task);
	struct record *record = begin_task_record(task, KIND_ARGUMENTS);
	if (!record)
		return 0;
	struct mm_struct *mm = task->mm;
	struct argument_area arguments = { record, mm->arg_start, mm->env_end - mm->arg_start };
	bpf_loop(MAX_ARGUMENT_BYTES / ARGUMENT_CHUNK_BYTES, send_argument_chunk, &arguments, 0);

	record->header.kind = KIND_EXEC;
	record->header.first_value = get_process_id(task->real_parent);
	struct file *program = READ(mm, exe_file);
	struct inode *inode = READ(program, f_inode);
	if (!READ(inode, i_nlink))
		record->header.first_value |= EXEC_FILELESS;
	record->header.second_value = (mm->arg_end - mm->arg_start) | arguments.size << 32;
	u64 *file_id = (void *)record->tail;
	struct super_block *filesystem = READ(inode, i_sb);
	file_id[0] = READ(filesystem, s_dev);
	file_id[1] = READ(inode, i_ino);
	record->header.tail_size = 2 * sizeof *file_id;
	append_path(record, &program->f_path);
	append_path(record, &READ(task, fs)->pwd);
	char *requested_name = READ(binprm, filename);
	if (requested_name != READ(binprm, interp))
		append_name(record, AT_FDCWD, requested_name);
	return send_record(record);
}

INLINE int send_exit(struct task_struct *task)
{
	struct signal_struct *signal = task->signal;
	if (signal->live.counter || !is_workload_task(task))
		return 0;
	struct process_key process = { get_process_id(task), task->group_leader->start_time };
	u8 unused_value = 0;
	if (bpf_map_update_elem(&exited_processes, &process, &unused_value, BPF_NOEXIST) == -EEXIST)
		return 0;
	finish_output_capture(task);
	struct record *record = begin_task_record(task, KIND_EXIT);
	if (!record)
		return 0;
	// This is how wait_task_zombie() selects the status.
	record->header.first_value =
		signal->flags & SIGNAL_GROUP_EXIT ? signal->group_exit_code : task->group_leader->exit_code;
	return send_record(record);
}
