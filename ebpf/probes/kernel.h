// The subset of kernel types and helpers that the probes use. CO-RE matches each field by name
// when the probes load, so order and omissions do not matter.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define NULL ((void *)0)

// Helper numbers are those of include/uapi/linux/bpf.h.
static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const bpf_map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static long (*const bpf_get_current_comm)(void *to, u32 size) = (void *)16;
static long (*const bpf_probe_read_user)(void *to, u32 size, const void *from) = (void *)112;
static long (*const bpf_probe_read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const bpf_probe_read_user_str)(void *to, u32 size, const void *from) = (void *)114;
static long (*const bpf_probe_read_kernel_str)(void *to, u32 size, const void *from) = (void *)115;
static long (*const bpf_ringbuf_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static u64 (*const bpf_ringbuf_query)(void *ring, u64 what) = (void *)134;
static struct task_struct *(*const bpf_get_current_task_btf)(void) = (void *)158;
static struct pt_regs *(*const bpf_task_pt_regs)(struct task_struct *task) = (void *)175;
// These two helpers require Linux 5.17, which is the minimum version for the probes.
static long (*const bpf_loop)(u32 count, void *callback, void *context, u64 flags) = (void *)181;
static long (*const bpf_get_func_ret)(void *context, u64 *value) = (void *)184;

// A map's attributes are read from the types of its members.
#define MAP_NUMBER(name, value) int(*name)[value]
#define MAP_TYPE(name, type) typeof(type) *name
enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PERCPU_ARRAY = 6, MAP_LRU_HASH = 9, MAP_RINGBUF = 27 };
enum { BPF_NOEXIST = 1, BPF_RB_AVAIL_DATA = 0 };

// Reads a field through a pointer that has no BTF type in the verifier. A fault yields zero.
#define READ(pointer, field)                                                    \
	({                                                                      \
		typeof((pointer)->field) value;                                 \
		bpf_probe_read_kernel(&value, sizeof value, &(pointer)->field); \
		value;                                                          \
	})
#define OFFSET_OF(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define HAS_FIELD(type, field) __builtin_preserve_field_info(((type *)0)->field, 2)
// Stops the compiler from proving a bound in one register and then using another.
#define OPAQUE(variable) asm volatile("" : "+r"(variable))

enum { PATH_MAX = 4096, NAME_MAX = 255, AT_FDCWD = -100, EPERM = 1, EEXIST = 17, EROFS = 30, MAX_ERRNO = 4095 };
enum { O_ACCMODE = 3, O_RDONLY = 0, O_WRONLY = 1, O_TRUNC = 01000, O_DIRECTORY = 0200000, O_PATH = 010000000 };
enum { MAP_SHARED = 1, MAP_ANONYMOUS = 0x20, AT_REMOVEDIR = 0x200 };
enum { AF_UNIX = 1, SOCK_DGRAM = 2, MSG_FASTOPEN = 0x20000000, UIO_MAXIOV = 1024 };
enum { FS_ATTRIB = 4, FS_MOVED_FROM = 0x40, FS_MOVED_TO = 0x80, FS_CREATE = 0x100, FS_DELETE = 0x200 };
enum { FS_OPEN_PERM = 0x10000, PFA_NO_NEW_PRIVS = 1 };
enum { FMODE_WRITE = 2, FMODE_EXEC = 1 << 5, FMODE_CREATED = 1 << 20 };
enum { S_IFMT = 0170000, S_IFDIR = 0040000, S_IFSOCK = 0140000 };
enum { SIGNAL_GROUP_EXIT = 4, RENAME_EXCHANGE = 2 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct qstr {
	u32 len;
	unsigned char *name;
};
struct hlist_node {
	struct hlist_node *next;
};
struct hlist_head {
	struct hlist_node *first;
};
struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct super_block *d_sb;
	struct inode *d_inode;
	struct hlist_node d_alias;
};
struct dentry___before_7 {
	union {
		struct hlist_node d_alias;
	} d_u;
};
struct super_block {
	u32 s_dev;
};
struct vfsmount {
	struct dentry *mnt_root;
};
struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};
struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};
typedef struct {
	u32 val;
} kuid_t;
typedef struct {
	u32 val;
} kgid_t;
struct inode {
	u16 i_mode;
	kuid_t i_uid;
	kgid_t i_gid;
	u32 i_nlink;
	u64 i_ino;
	struct super_block *i_sb;
	struct hlist_head i_dentry;
};
struct file {
	struct path f_path;
	struct inode *f_inode;
	u32 f_mode, f_flags;
	void *private_data;
};
struct filename {
	char *name;
};
struct open_flags {
	int open_flag;
};
struct fdtable {
	u32 max_fds;
	struct file **fd;
};
typedef struct {
	int counter;
} atomic_t;
struct files_struct {
	atomic_t count;
	struct fdtable *fdt;
};
struct fs_struct {
	struct path root;
	struct path pwd;
};
struct mm_struct {
	unsigned long arg_start, arg_end, env_end;
	struct file *exe_file;
};
struct signal_struct {
	atomic_t live;
	int group_exit_code;
	u32 flags;
};
struct kernfs_node {
	u64 id;
};
struct cgroup {
	struct cgroup_subsys_state {
		struct cgroup_subsys_state *parent;
		struct cgroup *cgroup;
	} self;
	struct kernfs_node *kn;
};
struct css_set {
	struct cgroup *dfl_cgrp;
};
struct upid {
	int nr;
	void *ns;
};
struct pid {
	u32 level;
	struct upid numbers[1];
};
struct nsproxy {
	void *net_ns;
};
struct task_struct {
	struct nsproxy *nsproxy;
	unsigned long atomic_flags;
	struct pid *thread_pid;
	int pid, tgid, exit_code;
	u64 start_time;
	struct task_struct *real_parent, *group_leader;
	struct mm_struct *mm;
	struct fs_struct *fs;
	struct files_struct *files;
	struct signal_struct *signal;
	struct css_set *cgroups;
};
struct linux_binprm {
	char *filename, *interp;
};
struct in6_addr {
	u8 bytes[16];
};
struct sock_common {
	u32 skc_daddr, skc_rcv_saddr;
	u16 skc_dport, skc_num, skc_family;
	u8 skc_state;
	struct {
		void *net;
	} skc_net;
	struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};
struct sock {
	struct sock_common __sk_common;
	u16 sk_type, sk_protocol;
	struct {
		int owned;
	} sk_lock;
};
struct sk_buff {
	struct sock *sk;
};
struct msghdr {
	void *msg_name;
	int msg_namelen;
};
struct pt_regs {
	unsigned long orig_ax, ax, di, si, dx, cx, r10, r8, r9;
};
struct socket {
	struct sock *sk;
};

#pragma clang attribute pop
