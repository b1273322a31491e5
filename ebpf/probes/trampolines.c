// The function probes for Linux before 7.0, attached as fentry and fexit programs.
#define CAPTURES_OUTPUT
#include "scheduler.h"

#define ON_ENTRY(function) PROGRAM(fentry, function)(u64 *args)
#define ON_EXIT(function) PROGRAM(fexit, function)(u64 *args)
#define ON_RESULT ON_EXIT

#define OPEN_FUNCTION do_filp_open
#define UNLINK_FUNCTION do_unlinkat
#define MKDIR_FUNCTION do_mkdirat
#define RMDIR_FUNCTION do_rmdir
#define RENAME_FUNCTION do_renameat2
#define LINK_FUNCTION do_linkat
#define SYMLINK_FUNCTION do_symlinkat

INLINE u64 read_return_value(u64 *args)
{
	u64 value = 0;
	bpf_get_func_ret(args, &value);
	return value;
}

#include "functions.h"

TRACEPOINT(sys_exit)
{
	return handle_syscall_exit((void *)args[0], args[1]);
}
