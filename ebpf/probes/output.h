// Captures the first and last bytes that each program writes to its standard output and error.
//
// A write only copies into a fixed buffer, which is sent when the program exits or execs. The size of
// the records is therefore independent of the number and size of the writes. The host decides which
// programs' output to store; it has their exec records by then, so that decision has no race.
#pragma once
#include "path.h"

#ifdef CAPTURES_OUTPUT

enum { SYSCALL_WRITE = 1, SYSCALL_PWRITE = 18, SYSCALL_WRITEV = 20, SYSCALL_PWRITEV = 296, SYSCALL_PWRITEV2 = 328 };
enum { OUTPUT_BUFFER_COUNT = 128, OUTPUT_CHUNK_BYTES = OUTPUT_HEAD_BYTES };
// The `buffer_number` of a program whose first write found every buffer in use.
enum { BUFFER_UNAVAILABLE = OUTPUT_BUFFER_COUNT + 1 };

struct output_state {
	// The inodes of descriptors 1 and 2 at the exec. Comparing inodes includes a duplicated or reopened
	// stream, and excludes a file that the program later installs as descriptor 1.
	u64 stream_inodes[2];
	u64 written_bytes;
	// The buffer's index plus 1, or 0 before the first write.
	u64 buffer_number;
};

struct output_buffer {
	u64 is_in_use;
	// A circular buffer for the bytes after the head.
	u8 tail[OUTPUT_TAIL_BYTES];
	u8 head[OUTPUT_HEAD_BYTES];
	// Never written. The verifier adds the maximum offset of a copy to its maximum size.
	u8 padding[OUTPUT_TAIL_BYTES - OUTPUT_HEAD_BYTES];
};

struct program_name {
	char bytes[PROGRAM_NAME_BYTES];
};

struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, 8192);
	MAP_TYPE(key, struct process_key);
	MAP_TYPE(value, struct output_state);
} output_states SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, OUTPUT_BUFFER_COUNT);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct output_buffer);
} output_buffers SEC(".maps");

// The programs whose writes are not copied. The loader fills it from output.rs.
struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, 128);
	MAP_TYPE(key, struct program_name);
	MAP_TYPE(value, u8);
} data_utilities SEC(".maps");

INLINE struct process_key make_process_key(struct task_struct *task)
{
	return (struct process_key){ task->tgid, task->group_leader->start_time };
}

INLINE u64 get_inode(struct task_struct *task, int fd)
{
	struct file *file = get_file(task, fd);
	return (u64)READ(file, f_inode);
}

// Returns NULL for 0 and for BUFFER_UNAVAILABLE.
INLINE struct output_buffer *find_buffer(u64 buffer_number)
{
	u32 index = buffer_number - 1;
	return bpf_map_lookup_elem(&output_buffers, &index);
}

static long claim_buffer(u32 index, struct output_state **state_pointer)
{
	struct output_state *state = *state_pointer;
	struct output_buffer *buffer = find_buffer(index + 1);
	if (!buffer || __sync_val_compare_and_swap(&buffer->is_in_use, 0, 1))
		return 0;
	// Another thread of the process may have claimed a buffer meanwhile.
	if (__sync_val_compare_and_swap(&state->buffer_number, 0, index + 1))
		buffer->is_in_use = 0;
	return 1;
}

// A failed read stores zeros, so no byte of the buffer's previous user remains in the written range.
INLINE void append_output(struct output_state *state, u64 source, u64 size)
{
	u64 position = __sync_fetch_and_add(&state->written_bytes, size);
	struct output_buffer *buffer = find_buffer(state->buffer_number);
	if (!buffer)
		return;
	u64 end = position + size;
	if (position < OUTPUT_HEAD_BYTES) {
		u64 head_size = (end < OUTPUT_HEAD_BYTES ? end : OUTPUT_HEAD_BYTES) - position;
		u64 head_offset = position;
		OPAQUE(head_size);
		OPAQUE(head_offset);
		if (head_size > OUTPUT_HEAD_BYTES)
			return;
		bpf_probe_read_user(buffer->head + (head_offset & (OUTPUT_HEAD_BYTES - 1)), head_size, (void *)source);
	}
	if (end <= OUTPUT_HEAD_BYTES)
		return;
	u64 tail_size = end - (position < OUTPUT_HEAD_BYTES ? OUTPUT_HEAD_BYTES : position);
	if (tail_size > OUTPUT_TAIL_BYTES)
		tail_size = OUTPUT_TAIL_BYTES;
	source += size - tail_size;
	u64 offset = (end - tail_size - OUTPUT_HEAD_BYTES) & (OUTPUT_TAIL_BYTES - 1);
	u64 first_size = tail_size < OUTPUT_TAIL_BYTES - offset ? tail_size : OUTPUT_TAIL_BYTES - offset;
	u64 wrapped_size = tail_size - first_size;
	OPAQUE(first_size);
	if (first_size > OUTPUT_TAIL_BYTES)
		return;
	bpf_probe_read_user(buffer->tail + offset, first_size, (void *)source);
	OPAQUE(wrapped_size);
	if (wrapped_size > OUTPUT_TAIL_BYTES)
		return;
	bpf_probe_read_user(buffer->tail, wrapped_size, (void *)(source + first_size));
}

struct vectored_write {
	struct output_state *state;
	u64 vectors, remaining_bytes;
};

static long append_vector(u32 index, struct vectored_write *write)
{
	// The base and the length of a `struct iovec`.
	u64 vector[2];
	if (bpf_probe_read_user(vector, sizeof vector, (void *)(write->vectors + index * sizeof vector)))
		return 1;
	u64 size = vector[1] < write->remaining_bytes ? vector[1] : write->remaining_bytes;
	append_output(write->state, vector[0], size);
	write->remaining_bytes -= size;
	return write->remaining_bytes ? 0 : 1;
}

// This runs when any system call returns, so the cheapest tests come first.
INLINE void capture_write(struct pt_regs *registers, i64 result)
{
	u32 number = registers->orig_ax;
	int is_vectored = number == SYSCALL_WRITEV || number == SYSCALL_PWRITEV || number == SYSCALL_PWRITEV2;
	if (result <= 0 || !(is_vectored || number == SYSCALL_WRITE || number == SYSCALL_PWRITE))
		return;
	struct task_struct *task = bpf_get_current_task_btf();
	if (!is_workload_task(task))
		return;
	struct process_key process = make_process_key(task);
	struct output_state *state = bpf_map_lookup_elem(&output_states, &process);
	if (!state)
		return;
	u64 inode = get_inode(task, registers->di);
	if (!inode || (inode != state->stream_inodes[0] && inode != state->stream_inodes[1]))
		return;
	struct vectored_write write = { state, registers->si, result };
	if (!state->buffer_number) {
		bpf_loop(OUTPUT_BUFFER_COUNT, claim_buffer, &write.state, 0);
		__sync_val_compare_and_swap(&state->buffer_number, 0, BUFFER_UNAVAILABLE);
	}
	if (is_vectored)
		bpf_loop(UIO_MAXIOV, append_vector, &write, 0);
	else
		append_output(state, registers->si, result);
}

INLINE void send_output_chunk(struct record *record, u8 *source, u64 offset, u64 written_bytes)
{
	if (offset >= written_bytes)
		return;
	u64 size = written_bytes - offset;
	OPAQUE(size);
	if (size > OUTPUT_CHUNK_BYTES)
		size = OUTPUT_CHUNK_BYTES;
	bpf_probe_read_kernel(record->tail, size, source);
	record->header.first_value = offset;
	record->header.tail_size = size;
	send_record(record);
}

// Sends the output of the program that `task` ran until now. The process has no other live thread.
INLINE void finish_output_capture(struct task_struct *task)
{
	struct process_key process = make_process_key(task);
	struct output_state *state = bpf_map_lookup_elem(&output_states, &process);
	if (!state)
		return;
	u64 written_bytes = state->written_bytes;
	struct output_buffer *buffer = find_buffer(state->buffer_number);
	bpf_map_delete_elem(&output_states, &process);
	struct record *record = written_bytes ? begin_task_record(task, KIND_OUTPUT_CHUNK) : NULL;
	// Output yields the ring buffer to other records, whose loss would be a gap.
	if (record && buffer && bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < ring_shared_bytes / 2) {
		send_output_chunk(record, buffer->head, 0, written_bytes);
#pragma unroll
		for (u32 offset = 0; offset < OUTPUT_TAIL_BYTES; offset += OUTPUT_CHUNK_BYTES)
			send_output_chunk(record, buffer->tail + offset, OUTPUT_HEAD_BYTES + offset, written_bytes);
	}
	if (buffer)
		buffer->is_in_use = 0;
	if (!record)
		return;
	record->header.kind = KIND_OUTPUT;
	record->header.first_value = written_bytes;
	record->header.tail_size = 0;
	send_record(record);
}

// `task` is the current task, which has just executed a program.
INLINE void start_output_capture(struct task_struct *task)
{
	struct program_name name = {};
	bpf_get_current_comm(&name, sizeof name);
	if (bpf_map_lookup_elem(&data_utilities, &name))
		return;
	struct process_key process = make_process_key(task);
	struct output_state state = { { get_inode(task, 1), get_inode(task, 2) } };
	bpf_map_update_elem(&output_states, &process, &state, 0);
}

// A subshell or a forked worker has the streams of the current task, and its own buffer.
INLINE void inherit_output_capture(struct process_key *child)
{
	struct process_key parent = make_process_key(bpf_get_current_task_btf());
	struct output_state *parent_state = bpf_map_lookup_elem(&output_states, &parent);
	if (!parent_state)
		return;
	struct output_state state = { { parent_state->stream_inodes[0], parent_state->stream_inodes[1] } };
	bpf_map_update_elem(&output_states, child, &state, 0);
}

#else

INLINE void finish_output_capture(struct task_struct *task) {}
INLINE void start_output_capture(struct task_struct *task) {}
INLINE void inherit_output_capture(struct process_key *child) {}

#endif
