// Encodes paths (see layout.rs) by walking dentries. bpf_d_path would be simpler, but the kernel
// allows it in only a few hooks.
#pragma once
#include "record.h"

struct path_walk {
	struct record *record;
	struct dentry *dentry;
	struct vfsmount *mount;
	struct dentry *mount_root;
	struct vfsmount *root_mount;
	u32 size_limit;
	u32 reached_root;
};

INLINE void append_string(struct record *record, const void *string, u32 byte_count)
{
	u8 *end = reserve_tail(record, byte_count);
	if (!end)
		return;
	// A failed read appends an empty string.
	long length = bpf_probe_read_kernel_str(end, byte_count, string);
	record->header.tail_size += length > 0 ? length : 1;
}

INLINE void append_byte(struct record *record, u8 byte)
{
	u8 *end = reserve_tail(record, 1);
	if (end) {
		*end = byte;
		record->header.tail_size++;
	}
}

static long visit_dentry(u32 index, struct path_walk *walk)
{
	struct dentry *dentry = walk->dentry;
	if (dentry == walk->mount_root) {
		struct mount *mount = (void *)walk->mount - OFFSET_OF(struct mount, mnt);
		struct mount *parent = READ(mount, mnt_parent);
		if (walk->mount == walk->root_mount || parent == mount) {
			walk->reached_root = 1;
			return 1;
		}
		walk->dentry = READ(mount, mnt_mountpoint);
		walk->mount = (void *)parent + OFFSET_OF(struct mount, mnt);
		walk->mount_root = READ(parent, mnt.mnt_root);
		return 0;
	}
	if (walk->record->header.tail_size > walk->size_limit)
		return 1;
	unsigned char *name = READ(dentry, d_name.name);
	walk->dentry = READ(dentry, d_parent);
	// A file without a parent directory, such as a memfd, is its own parent. A pipe also has no name.
	if (walk->dentry == dentry) {
		if (READ(dentry, d_name.len))
			append_string(walk->record, name, NAME_MAX + 1);
		walk->reached_root = 1;
		return 1;
	}
	append_string(walk->record, name, NAME_MAX + 1);
	return 0;
}

static __attribute__((noinline)) void append_components(struct record *record, struct vfsmount *mount,
						     struct dentry *dentry)
{
	struct path_walk walk = {
		.record = record,
		.dentry = dentry,
		.mount = mount,
		.mount_root = READ(mount, mnt_root),
		.root_mount = bpf_get_current_task_btf()->fs->root.mnt,
		.size_limit = record->header.tail_size + PATH_MAX,
		.reached_root = !dentry,
	};
	if (dentry)
		bpf_loop(PATH_MAX, visit_dentry, &walk, 0);
	append_byte(record, 0);
	append_byte(record, !walk.reached_root);
}

// Appends the encoded path of `dentry`, which must be on the same mount as `path`.
INLINE void append_entry(struct record *record, struct path *path, struct dentry *dentry)
{
	append_byte(record, 0);
	append_components(record, READ(path, mnt), dentry);
}

INLINE void append_path(struct record *record, struct path *path)
{
	append_entry(record, path, READ(path, dentry));
}

INLINE struct file *get_file(struct task_struct *task, int fd)
{
	struct fdtable *table = task->files->fdt;
	struct file *file = NULL;
	if (fd >= 0 && fd < table->max_fds)
		bpf_probe_read_kernel(&file, sizeof file, READ(table, fd) + fd);
	return file;
}

INLINE int is_absolute(const char *name)
{
	char first_byte = 0;
	bpf_probe_read_kernel(&first_byte, 1, name);
	return first_byte == '/';
}

// Completes the encoded path of a name with the directory that its lookup starts from.
INLINE void append_base(struct record *record, int directory_fd, int is_absolute)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct fs_struct *fs = READ(task, fs);
	struct path *base = &fs->pwd;
	if (is_absolute)
		base = &fs->root;
	else if (directory_fd != AT_FDCWD)
		base = &get_file(task, directory_fd)->f_path;
	append_components(record, READ(base, mnt), READ(base, dentry));
}

// Appends an unresolved name. `name` is the kernel's copy, which no other thread can modify.
INLINE void append_name(struct record *record, int directory_fd, const char *name)
{
	append_string(record, name, PATH_MAX);
	append_base(record, directory_fd, is_absolute(name));
}
