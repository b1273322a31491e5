//! The data that the probes and Rust share. The build script generates the probes' C header from
//! this file, so each layout has one definition.

macro_rules! define_shared_items {
    (
        structs { $($(#[$meta:meta])* struct $struct:ident as $c_name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ident,)* })* }
        $($(#[$const_doc:meta])* const $name:ident: $const_type:ty = $value:expr;)*
    ) => {
        $(
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
            #[repr(C)]
            pub struct $struct { $($(#[$field_doc])* pub $field: $type,)* }
        )*

        $($(#[$const_doc])* pub const $name: $const_type = $value;)*

        #[allow(dead_code, reason = "only the build script calls it")]
        pub fn generate_c_header() -> String {
            let structs = concat!(
                $("struct ", stringify!($c_name), " { ", $(stringify!($type), " ", stringify!($field), "; ",)* "};\n"),*
            );
            let constants = [$(format!("#define {} {}\n", stringify!($name), $name)),*];
            structs.to_owned() + &constants.concat()
        }
    };
}

define_shared_items! {
    structs {
        /// The start of every record. It is followed by a variable-length tail. `kind` defines the
        /// meaning of `first_value`, `second_value` and the tail.
        ///
        /// An *encoded path* in a tail is a sequence of NUL-terminated strings: the name that the
        /// process passed (empty if the kernel has resolved it), the components of its base
        /// directory from leaf to root, and an empty string. A final byte is 1 if it is truncated.
        struct RecordHeader as record_header {
            /// Nanoseconds on the monotonic clock.
            time: u64,
            /// The start time of the process, which distinguishes reused pids.
            start_time: u64,
            pid: u32,
            tid: u32,
            tail_size: u32,
            kind: u32,
            first_value: i64,
            second_value: i64,
        }

        /// How the probes handle the return of one system call. `directory` and each later field is
        /// the index of an argument, `ARGUMENT_CWD` or `ARGUMENT_ZERO`.
        struct SyscallSpec as syscall_spec {
            /// When to send a `KIND_SYSCALL` record: 0 for never, or a `RECORD_` value.
            record_mode: u8,
            /// An `ACTION_` value, for the probes that decode system call arguments.
            action: u8,
            /// A `CHANGE_` value, if `action` is `ACTION_CHANGE`.
            change: u8,
            /// The descriptor of a directory, a file or a socket.
            directory: u8,
            /// A path, a socket address or a `msghdr`.
            name: u8,
            second_directory: u8,
            second_name: u8,
            flags: u8,
        }
    }

    /// The header identifies the child. First: the parent's pid. Second: the parent's start time.
    const KIND_FORK: u32 = 1;
    /// One chunk of the arguments and environment, which precedes its `KIND_EXEC`. First: the
    /// chunk's offset. Tail: its bytes.
    const KIND_ARGUMENTS: u32 = 2;
    /// First: the parent's pid, and `EXEC_FILELESS`. Second: the size of the arguments in the low 32
    /// bits, and the size including the environment in the high 32 bits. Tail: the program's device
    /// and inode numbers, then the encoded paths of the program, the working directory and any script.
    const KIND_EXEC: u32 = 3;
    /// First: the wait status. Part of the ring buffer is reserved for the kinds up to this one.
    const KIND_EXIT: u32 = 4;
    /// First: 0 or a negative errno. Second: `OPEN_` bits. Tail: an encoded path. If that path is
    /// resolved and the requested name was absolute, the requested name follows.
    const KIND_OPEN: u32 = 5;
    /// A change to a directory's entries. It is sent with the requested names and again with the
    /// resolved paths, since no single hook has both the paths and the result. First: a `CHANGE_`
    /// value. Tail: one or two encoded paths.
    const KIND_CHANGE_REQUEST: u32 = 6;
    /// The result of the thread's last `KIND_CHANGE_REQUEST`. First: 0 or a negative errno.
    const KIND_CHANGE_RESULT: u32 = 7;
    /// First: 0 or a negative errno. Second: the IP protocol. Tail: the socket address.
    const KIND_CONNECT: u32 = 8;
    /// Same layout as `KIND_CONNECT`.
    const KIND_LISTEN: u32 = 9;
    /// A change whose hook has both the paths and the result. First: a `CHANGE_` value. Second: 0 or
    /// a negative errno. Tail: one or two encoded paths.
    const KIND_COMPLETED_CHANGE: u32 = 10;
    /// First: the return value. Second: the system call number. Tail: the six arguments.
    const KIND_SYSCALL: u32 = 11;

    /// A path that the kernel resolved during the thread's current system call, whose record follows.
    /// First: the index of the path that it replaces in that record. Second: for an open, its `OPEN_`
    /// bits. Tail: an encoded path.
    const KIND_RESOLVED: u32 = 12;
    /// A message with an explicit destination address. Same layout as `KIND_CONNECT`.
    const KIND_MESSAGE: u32 = 13;
    /// One chunk of a program's output buffer, which precedes its `KIND_OUTPUT`. The buffer is the
    /// head and then the circular tail. First: the chunk's offset. Tail: its bytes.
    const KIND_OUTPUT_CHUNK: u32 = 14;
    /// It precedes the exec or exit that ends a program. First: the number of bytes that the program
    /// wrote to its standard output and error.
    const KIND_OUTPUT: u32 = 15;
    /// The attributes that a change has given its file. It precedes the record of that change's result.
    /// First: the mode. Second: the kernel's uid in the low 32 bits, and its gid in the high 32 bits.
    const KIND_ATTRIBUTES: u32 = 16;

    /// Both are powers of two, and the tail is the larger.
    const OUTPUT_HEAD_BYTES: usize = 16 << 10;
    const OUTPUT_TAIL_BYTES: usize = 32 << 10;
    /// The kernel's `TASK_COMM_LEN`.
    const PROGRAM_NAME_BYTES: usize = 16;

    const COUNTER_LOST_RECORDS: u32 = 0;
    const COUNTER_SENT_BYTES: u32 = 1;
    const COUNTER_RECEIVED_BYTES: u32 = 2;
    #[allow(dead_code, reason = "only the probes use it")]
    const COUNTER_COUNT: u32 = 3;

    /// Fits a header and the encoded path of a program, unless that path is unusually long.
    const SOCKET_OWNER_BYTES: usize = 512;
    /// The relay's TCP port. It is privileged, so no workload can bind it.
    const RELAY_PORT: u16 = 1;
    /// 198.18.0.2.
    const SANDBOX_V4: u32 = 0xc612_0002;
    /// The first and the last 32 bits of fda1:1b1::2.
    const SANDBOX_V6_FIRST: u32 = 0xfda1_01b1;
    const SANDBOX_V6_LAST: u32 = 2;

    const EXEC_FILELESS: i64 = 1 << 32;

    const SYSCALL_TABLE_LENGTH: usize = 512;
    const RECORD_ALWAYS: u8 = 1;
    const RECORD_FAILURES: u8 = 2;

    /// The indexes of two pseudo-arguments, whose values are `AT_FDCWD` and 0.
    const ARGUMENT_CWD: u8 = 6;
    const ARGUMENT_ZERO: u8 = 7;

    const ACTION_OPEN: u8 = 1;
    /// `openat2`, whose flags are in a `struct open_how`.
    const ACTION_OPEN_HOW: u8 = 2;
    const ACTION_CREATE: u8 = 3;
    const ACTION_EXECUTE: u8 = 4;
    const ACTION_CHANGE: u8 = 5;
    const ACTION_MAP: u8 = 6;
    const ACTION_CONNECT: u8 = 7;
    const ACTION_BIND: u8 = 8;
    const ACTION_LISTEN: u8 = 9;
    const ACTION_SEND_TO: u8 = 10;
    const ACTION_SEND_MESSAGE: u8 = 11;
    const ACTION_SEND_MESSAGES: u8 = 12;
    const ACTION_WRITE: u8 = 13;
    const ACTION_READ: u8 = 14;

    const OPEN_READ: i64 = 1;
    const OPEN_WRITE: i64 = 2;
    const OPEN_CREATE: i64 = 4;
    const OPEN_DIRECTORY: i64 = 8;
    const OPEN_PATH: i64 = 16;
    const OPEN_EXECUTE: i64 = 32;

    const CHANGE_DELETE: i64 = 1;
    const CHANGE_RENAME: i64 = 2;
    /// A rename with `RENAME_EXCHANGE`, which swaps the two paths.
    const CHANGE_EXCHANGE: i64 = 3;
    const CHANGE_MKDIR: i64 = 4;
    const CHANGE_RMDIR: i64 = 5;
    const CHANGE_LINK: i64 = 6;
    /// The encoded path is followed by the symlink's target.
    const CHANGE_SYMLINK: i64 = 7;
    const CHANGE_TRUNCATE: i64 = 8;
    const CHANGE_CHMOD: i64 = 9;
    const CHANGE_CHOWN: i64 = 10;
    const CHANGE_MAP: i64 = 11;
    /// Recorded only if it fails with EROFS.
    const CHANGE_ATTRIBUTES: i64 = 12;
    /// Also the socket file of a `bind`. Of its failures, only EROFS is recorded.
    const CHANGE_MKNOD: i64 = 13;

    /// Fits three encoded paths of maximum length. A per-CPU map value is limited to 32 KiB.
    const MAX_TAIL_BYTES: usize = 30 << 10;
    /// The kernel allows three quarters of `_STK_LIM` for arguments and environment together.
    const MAX_ARGUMENT_BYTES: usize = 6 << 20;
}
