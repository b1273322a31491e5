// Fork, exec and exit, from the scheduler's raw tracepoints.
#pragma once
#include "process.h"

TRACEPOINT(sched_process_fork)
{
	struct task_struct *parent = (void *)args[0], *child = (void *)args[1];
	if (child->pid != child->tgid)
		return 0;
	// The child is tested, because the supervisor that forks a job's leader is outside the workload.
	if (!is_workload_task(child))
		return 0;
	inherit_output_capture(&(struct process_key){ child->tgid, child->start_time });
	struct record *record = begin_task_record(child, KIND_FORK);
	if (!record)
		return 0;
	record->header.first_value = get_process_id(parent);
	record->header.second_value = parent->group_leader->start_time;
	return send_record(record);
}

TRACEPOINT(sched_process_exec)
{
	return send_exec((void *)args[0], (void *)args[2]);
}

TRACEPOINT(sched_process_exit)
{
	return send_exit((void *)args[0]);
}
