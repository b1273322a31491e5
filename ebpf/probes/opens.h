// Helpers for open records.
#pragma once
#include "path.h"

// `file` is NULL for an open that failed.
INLINE i64 compute_open_bits(u32 flags, struct file *file)
{
	i64 open_bits = flags & FMODE_EXEC ? OPEN_EXECUTE : 0;
	if ((flags & O_ACCMODE) != O_WRONLY)
		open_bits |= OPEN_READ;
	if ((flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC)
		open_bits |= OPEN_WRITE;
	if (flags & O_DIRECTORY)
		open_bits |= OPEN_DIRECTORY;
	if (flags & O_PATH)
		open_bits |= OPEN_PATH;
	if (!file)
		return open_bits;
	if (READ(file, f_mode) & FMODE_CREATED)
		open_bits |= OPEN_CREATE;
	struct inode *inode = READ(file, f_inode);
	return (READ(inode, i_mode) & S_IFMT) == S_IFDIR ? open_bits | OPEN_DIRECTORY : open_bits;
}

// A pipe opened through /dev/stdout has no path, so its record has the requested name instead.
INLINE int has_path(struct file *file)
{
	if (!file)
		return 0;
	struct dentry *dentry = READ(file, f_path.dentry);
	return READ(dentry, d_name.len);
}
