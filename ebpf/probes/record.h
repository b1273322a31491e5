// Builds and sends records, for the workload's processes only.
#pragma once
#include "kernel.h"
#include "layout.h"

// The helpers that read kernel memory require a GPL-compatible license.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

// The loader parses each program's attach type and target from its name.
#define PROGRAM(type, target) SEC(#type "/" #target) int type##__##target
#define TRACEPOINT(name) PROGRAM(tp_btf, name)(u64 *args)

// Set by the loader. Only the processes in this cgroup's children are reported.
volatile const u64 workload_cgroup = 0;
// Whether pids are reported as they appear in the process's own pid namespace.
volatile const u8 uses_namespace_pids = 0;
// Set if the loader's user can move their own processes into that cgroup. The probes must not reveal
// the activity of a set-user-id program to that user.
volatile const u8 requires_no_new_privs = 0;
// The ring buffer's capacity above this size is reserved for fork, exec and exit records.
volatile const u64 ring_shared_bytes = 0;

struct process_key {
	u64 pid, start;
};

struct record {
	// The task that is writing the record.
	struct task_struct *owner;
	struct record_header header;
	u8 tail[MAX_TAIL_BYTES];
};

struct {
	MAP_NUMBER(type, MAP_RINGBUF);
	// The loader sets the real size.
	MAP_NUMBER(max_entries, 4096);
} ring SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, COUNTER_COUNT);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u64);
} counters SEC(".maps");

// One for each CPU, since no hook runs in an interrupt. If a probe is preempted and another task uses
// the record meanwhile, send_record() detects the changed `owner` and counts the record as lost.
struct {
	MAP_NUMBER(type, MAP_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct record);
} scratch SEC(".maps");

INLINE int is_workload_task(struct task_struct *task)
{
	return task->cgroups->dfl_cgrp->self.parent->cgroup->kn->id == workload_cgroup &&
	       (!requires_no_new_privs || task->atomic_flags & PFA_NO_NEW_PRIVS);
}

INLINE u32 get_process_id(struct task_struct *task)
{
	if (!uses_namespace_pids)
		return task->tgid;
	struct pid *pid = READ(task->group_leader, thread_pid);
	u32 number = 0;
	// `numbers` has a `struct upid` for each namespace level, whose first field is the pid.
	bpf_probe_read_kernel(&number, sizeof number, (void *)pid->numbers + READ(pid, level) * sizeof(struct upid));
	return number;
}

INLINE void add_to_counter(u32 counter, u64 amount)
{
	u64 *total = bpf_map_lookup_elem(&counters, &counter);
	if (total)
		__sync_fetch_and_add(total, amount);
}

INLINE struct record *begin_task_record(struct task_struct *task, u32 kind)
{
	u32 zero = 0;
	struct record *record = bpf_map_lookup_elem(&scratch, &zero);
	if (!record)
		return NULL;
	record->owner = bpf_get_current_task_btf();
	record->header = (struct record_header){
		.time = bpf_ktime_get_ns(),
		.start_time = task->group_leader->start_time,
		.pid = get_process_id(task),
		.tid = task->pid,
		.kind = kind,
	};
	return record;
}

// Starts a record for the current task. Returns NULL if that task is outside the workload.
INLINE struct record *begin_record(u32 kind)
{
	struct task_struct *task = bpf_get_current_task_btf();
	return is_workload_task(task) ? begin_task_record(task, kind) : NULL;
}

// Returns the end of the tail if `byte_count` more bytes fit. The tail is large enough for every
// record, but the verifier requires the bounds check.
INLINE u8 *reserve_tail(struct record *record, u32 byte_count)
{
	u64 size = record->header.tail_size;
	OPAQUE(size);
	return size <= MAX_TAIL_BYTES - byte_count ? record->tail + size : NULL;
}

INLINE int send_record(struct record *record)
{
	u64 size = record->header.tail_size;
	OPAQUE(size);
	if (*(struct task_struct *volatile *)&record->owner != bpf_get_current_task_btf()) {
		// This task may have overwritten the other task's record, so that one is invalidated too.
		record->owner = NULL;
		add_to_counter(COUNTER_LOST_RECORDS, 1);
		return 0;
	}
	int has_capacity = record->header.kind <= KIND_EXIT ||
			   bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < ring_shared_bytes;
	if (!has_capacity || size > MAX_TAIL_BYTES ||
	    bpf_ringbuf_output(&ring, &record->header, sizeof record->header + size, 0))
		add_to_counter(COUNTER_LOST_RECORDS, 1);
	return 0;
}
