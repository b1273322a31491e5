// Paths that the kernel resolves during a system call, from tracepoints that only newer kernels have.
// Unlike a name or a descriptor, these objects cannot be swapped by another thread.
//
// A sandbox can write only to its root filesystem, so a dentry alone identifies the path.
#pragma once
#include "attributes.h"
#include "syscalls.h"
#include "opens.h"

// Returns the table entry of the current system call, or NULL if `task` is outside the workload.
INLINE struct syscall_spec *find_current_spec(struct task_struct *task)
{
	return is_workload_task(task) ? find_syscall_spec(bpf_task_pt_regs(task)) : NULL;
}

INLINE struct dentry *get_alias_dentry(struct hlist_node *alias)
{
	if (HAS_FIELD(struct dentry, d_alias))
		return (void *)alias - OFFSET_OF(struct dentry, d_alias);
	return (void *)alias - OFFSET_OF(struct dentry___before_7, d_u.d_alias);
}

// This excludes the underlying layers, on which overlayfs repeats each operation.
INLINE int is_on_root_filesystem(struct inode *inode)
{
	struct dentry *root = bpf_get_current_task_btf()->fs->root.dentry;
	return READ(inode, i_sb) == READ(root, d_sb);
}

// Sends the path of `name` in the directory `inode` or, if `name` is NULL, the path of `inode`. The
// first alias of an inode is the one that was looked up last.
static __attribute__((noinline)) int send_entry_path(u32 kind, u32 first_value, struct inode *inode,
						     struct qstr *name, int skips_first_alias)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct hlist_node *alias = READ(inode, i_dentry.first);
	if (skips_first_alias)
		alias = READ(alias, next);
	if (!alias || !is_on_root_filesystem(inode))
		return 0;
	struct record *record = begin_task_record(task, kind);
	if (!record)
		return 0;
	record->header.first_value = first_value;
	append_string(record, name ? READ(name, name) : NULL, NAME_MAX + 1);
	append_components(record, task->fs->root.mnt, get_alias_dentry(alias));
	return send_record(record);
}

// Added in Linux 7.2. It fires only for a watched filesystem, and the supervisor watches the root.
TRACEPOINT(fsnotify)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct syscall_spec *spec = find_current_spec(task);
	if (!spec)
		return 0;
	u32 mask = args[0];
	// Except for a hard link, the data of FS_CREATE is the new dentry.
	int creates_entry = spec->action == ACTION_CHANGE && (spec->change == CHANGE_MKDIR || spec->change == CHANGE_SYMLINK);
	if (mask & FS_CREATE && (creates_entry || creates_node(spec)) && is_on_root_filesystem((void *)args[3])) {
		send_attributes(READ((struct dentry *)args[1], d_inode));
		if (!creates_entry)
			return send_entry_path(KIND_COMPLETED_CHANGE, CHANGE_MKNOD, (void *)args[3], (void *)args[4], 0);
	}
	if (spec->action == ACTION_CHANGE && spec->change < CHANGE_TRUNCATE) {
		int is_link = spec->change == CHANGE_LINK;
		// A hard link raises FS_ATTRIB on its inode, whose first alias is then the new name.
		if (is_link && mask & FS_ATTRIB)
			return send_entry_path(KIND_RESOLVED, 0, (void *)args[5], NULL, 1);
		if (mask & (FS_CREATE | FS_DELETE | FS_MOVED_FROM | FS_MOVED_TO))
			return send_entry_path(KIND_RESOLVED, is_link || mask & FS_MOVED_TO, (void *)args[3],
					       (void *)args[4], 0);
		return 0;
	}
	// If the descriptor table is not shared, the descriptor that the open returns is reliable.
	int fd_may_be_replaced = task->files->count.counter > 1 || spec->action == ACTION_OPEN_HOW;
	if (!(mask & FS_OPEN_PERM) || !spec->action || spec->action > ACTION_CREATE || !fd_may_be_replaced)
		return 0;
	struct record *record = begin_task_record(task, KIND_RESOLVED);
	if (!record)
		return 0;
	struct file *file = (void *)args[1] - OFFSET_OF(struct file, f_path);
	record->header.second_value = compute_open_bits(READ(file, f_flags), file);
	append_path(record, &file->f_path);
	return send_record(record);
}

// Added in Linux 6.13. After a change of mode, owner or size, overlayfs copies the new ctime.
TRACEPOINT(inode_set_ctime_to_ts)
{
	struct syscall_spec *spec = find_current_spec(bpf_get_current_task_btf());
	if (!spec || spec->action != ACTION_CHANGE || spec->change < CHANGE_TRUNCATE || spec->change > CHANGE_CHOWN)
		return 0;
	if (spec->change != CHANGE_TRUNCATE && is_on_root_filesystem((void *)args[0]))
		send_attributes((void *)args[0]);
	return send_entry_path(KIND_RESOLVED, 0, (void *)args[0], NULL, 0);
}
