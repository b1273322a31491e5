// The function probes for a guest with Linux 7.0 or later, attached as kprobes and perf tracepoints.
//
// These kernels are always preemptible. While an fentry, fexit or raw tracepoint program is
// preempted, the kernel skips that program for every other task on the CPU, which loses their events.
// Kprobe and perf tracepoint programs run with preemption disabled.
#define CAPTURES_OUTPUT
#include "record.h"

#define OPEN_FUNCTION do_file_open
#define UNLINK_FUNCTION filename_unlinkat
#define MKDIR_FUNCTION filename_mkdirat
#define RMDIR_FUNCTION filename_rmdir
#define RENAME_FUNCTION filename_renameat2
#define LINK_FUNCTION filename_linkat
#define SYMLINK_FUNCTION filename_symlinkat

enum { ARGUMENT_COUNT = 5, RETURN_VALUE_INDEX = ARGUMENT_COUNT };

struct frame {
	u64 args[ARGUMENT_COUNT + 1];
};

// A kretprobe has no access to the arguments, so a kprobe saves them, by thread id and probe id.
struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, 4096);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct frame);
} frames SEC(".maps");

INLINE struct frame read_frame(struct pt_regs *registers)
{
	return (struct frame){ { registers->di, registers->si, registers->dx, registers->cx, registers->r8 } };
}

INLINE u64 make_frame_key(struct task_struct *task, u32 probe_id)
{
	return (u64)task->pid << 32 | probe_id;
}

INLINE int save_frame(struct pt_regs *registers, u32 probe_id)
{
	struct task_struct *task = bpf_get_current_task_btf();
	if (!is_workload_task(task))
		return 0;
	u64 key = make_frame_key(task, probe_id);
	struct frame frame = read_frame(registers);
	if (bpf_map_update_elem(&frames, &key, &frame, 0))
		add_to_counter(COUNTER_LOST_RECORDS, 1);
	return 0;
}

// Moves the saved arguments to `frame`. Returns 0 if save_frame() stored none.
INLINE int take_frame(struct frame *frame, u32 probe_id)
{
	u64 key = make_frame_key(bpf_get_current_task_btf(), probe_id);
	struct frame *saved = bpf_map_lookup_elem(&frames, &key);
	if (!saved)
		return 0;
	*frame = *saved;
	bpf_map_delete_elem(&frames, &key);
	return 1;
}

INLINE u64 read_return_value(u64 *args)
{
	return args[RETURN_VALUE_INDEX];
}

// Each macro ends with the signature of a handler, whose body follows the macro's use.
#define HANDLER(prefix, function) prefix##_##function

#define ON_ENTRY(function)                                   \
	INLINE int HANDLER(enter, function)(u64 *args);      \
	PROGRAM(kprobe, function)(struct pt_regs *registers) \
	{                                                    \
		struct frame frame = read_frame(registers);  \
		return HANDLER(enter, function)(frame.args); \
	}                                                    \
	INLINE int HANDLER(enter, function)(u64 *args)

#define ON_RESULT(function)                                     \
	INLINE int HANDLER(exit, function)(u64 *args);          \
	PROGRAM(kretprobe, function)(struct pt_regs *registers) \
	{                                                       \
		struct frame frame = {};                        \
		frame.args[RETURN_VALUE_INDEX] = registers->ax; \
		return HANDLER(exit, function)(frame.args);     \
	}                                                       \
	INLINE int HANDLER(exit, function)(u64 *args)

#define ON_EXIT(function)                                            \
	enum { HANDLER(id, function) = __LINE__ };                   \
	INLINE int HANDLER(exit, function)(u64 *args);               \
	PROGRAM(kprobe, function)(struct pt_regs *registers)         \
	{                                                            \
		return save_frame(registers, HANDLER(id, function)); \
	}                                                            \
	PROGRAM(kretprobe, function)(struct pt_regs *registers)      \
	{                                                            \
		struct frame frame;                                  \
		if (!take_frame(&frame, HANDLER(id, function)))      \
			return 0;                                    \
		frame.args[RETURN_VALUE_INDEX] = registers->ax;      \
		return HANDLER(exit, function)(frame.args);          \
	}                                                            \
	INLINE int HANDLER(exit, function)(u64 *args)

#include "functions.h"

// The layout in tracefs's events/raw_syscalls/sys_exit/format.
struct sys_exit_event {
	u64 common_fields;
	i64 number, result;
};

PROGRAM(tracepoint, sys_exit)(struct sys_exit_event *event)
{
	return handle_syscall_exit(bpf_task_pt_regs(bpf_get_current_task_btf()), event->result);
}

// The perf tracepoints of fork and exec have no pointers to the child and the linux_binprm. These two
// functions do, and neither operation can fail once they are called.
ON_ENTRY(wake_up_new_task)
{
	// A kprobe's argument has no BTF type, so is_workload_task() cannot dereference it.
	struct task_struct *child = (void *)args[0];
	int pid = READ(child, pid);
	if (pid != READ(child, tgid))
		return 0;
	struct css_set *cgroups = READ(child, cgroups);
	struct cgroup *cgroup = READ(cgroups, dfl_cgrp);
	struct cgroup_subsys_state *parent_state = READ(cgroup, self.parent);
	struct cgroup *parent_cgroup = READ(parent_state, cgroup);
	struct kernfs_node *node = READ(parent_cgroup, kn);
	if (READ(node, id) != workload_cgroup)
		return 0;
	inherit_output_capture(&(struct process_key){ pid, READ(child, start_time) });
	struct record *record = begin_task_record(bpf_get_current_task_btf(), KIND_FORK);
	if (!record)
		return 0;
	record->header.first_value = record->header.pid;
	record->header.second_value = record->header.start_time;
	record->header.start_time = READ(child, start_time);
	record->header.pid = record->header.tid = pid;
	return send_record(record);
}

ON_ENTRY(finalize_exec)
{
	return send_exec(bpf_get_current_task_btf(), (void *)args[0]);
}

PROGRAM(tracepoint, sched_process_exit)(void *event)
{
	return send_exit(bpf_get_current_task_btf());
}
