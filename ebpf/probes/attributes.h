// KIND_ATTRIBUTES records.
#pragma once
#include "record.h"

// It uses the CPU's scratch record, so no other record may be in progress.
static __attribute__((noinline)) int send_attributes(struct inode *inode)
{
	struct record *record = inode ? begin_record(KIND_ATTRIBUTES) : NULL;
	if (!record)
		return 0;
	record->header.first_value = READ(inode, i_mode);
	record->header.second_value = READ(inode, i_uid.val) | (u64)READ(inode, i_gid.val) << 32;
	return send_record(record);
}
