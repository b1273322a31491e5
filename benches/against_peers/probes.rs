//! The recording overhead on an open and on an exec. Requires root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use alibi_recorder::{EventTypeSet, RunStore};
use alibi_schemas::{EventKind, FileOp};
use alibi_test_support::tricks;

use crate::harness::{BenchEnvironment, check_target, compute_median};

const WORKSPACE_DIRECTORY: &str = "probes";
/// Prints the fields that alibi records for each open and exec, except the resolved paths.
const BPFTRACE_SCRIPT: &str = r#"
    tracepoint:syscalls:sys_enter_openat /pid == cpid || curtask->real_parent->tgid == cpid/ {
        @name[tid] = args->filename;
    }
    tracepoint:syscalls:sys_exit_openat /@name[tid]/ {
        printf("%d %d %s\n", pid, args->ret, str(@name[tid])); delete(@name[tid]);
    }
    tracepoint:syscalls:sys_enter_execve /curtask->real_parent->tgid == cpid/ {
        printf("%d ", pid); join(args->argv);
    }"#;

/// Runs the peers on overlayfs, like alibi's sandbox or a container. bpftrace also needs tracefs.
/// The mounts are in a private mount namespace.
const MOUNT_OVERLAY_SCRIPT: &str = "mount -n -t tracefs none /sys/kernel/tracing; mount -n -t debugfs none /sys/kernel/debug
    mount -n -t overlay -o lowerdir=.:../image,upperdir=../upper,workdir=../work none ../merged; cd ../merged";

/// Each recorder's name, and the shell command that runs the workload `$1` under it.
const RECORDERS: [(&str, &str); 5] = [
    ("none", "$1"),
    ("alibi", "cd $OLDPWD; $0 run --quiet --backend host --cpus 2 --image dir:../image -- $1"),
    (
        "bpftrace",
        r#"bpftrace -o ../log -e "$BPFTRACE" -c "$1" 2>/dev/null && [ $(wc -l <../log) -gt 100 ]"#,
    ),
    ("strace", "strace -f --seccomp-bpf -e trace=openat,execve -o ../log $1"),
    ("tracexec", "tracexec log --output ../log -- $1"),
];

/// Writes the workload program to both the workspace and an image.
fn prepare_workload(bench: &BenchEnvironment) {
    let program = tricks::build_tricks(env!("CARGO_TARGET_TMPDIR"));
    for directory in [WORKSPACE_DIRECTORY, "image/bin"] {
        let path = bench.ensure_directory(directory).join("tricks");
        fs::write(&path, &program).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    fs::write(bench.ensure_directory(WORKSPACE_DIRECTORY).join("file"), "").unwrap();
    for directory in ["upper", "work", "merged"] {
        bench.ensure_directory(directory);
    }
}

/// Returns the microseconds per operation, or `None` if `recorder` failed. The workload measures
/// its own duration, which excludes the recorder's startup.
fn measure_operation(bench: &BenchEnvironment, recorder: &str, workload: &str) -> Option<f64> {
    let mut command = bench.build_command(WORKSPACE_DIRECTORY, "unshare -m sh -c");
    command
        .args([recorder, env!("CARGO_BIN_EXE_alibi"), workload])
        .env("BPFTRACE", BPFTRACE_SCRIPT);
    let output = command.stdout(Stdio::piped()).output().unwrap();
    if !output.status.success() {
        return None;
    }
    Some(String::from_utf8_lossy(&output.stdout).trim().parse::<f64>().ok()? / 1000.0)
}

pub fn measure_probe_overhead(bench: &BenchEnvironment) {
    prepare_workload(bench);
    let cases = [
        ("open", 100_000, "file"),
        ("exec", 1000, "bin/tricks"),
        // A workspace program is hashed at each exec, since the workload could have changed it.
        ("exec", 1000, "./tricks"),
    ];
    for (operation, iteration_count, path) in cases {
        // tracexec does not record opens.
        let recorders = &RECORDERS[..if operation == "open" { 4 } else { 5 }];
        let mut samples = vec![Vec::new(); recorders.len()];
        let mut no_overlay_samples = Vec::new();
        let format_workload = |count, path: &str| format!("./tricks {operation}s {count} {path}");
        for _ in 0..11 {
            let workload = format_workload(iteration_count, &path.replace("bin/", "./"));
            no_overlay_samples.extend(measure_operation(bench, "$1", &workload));
            for ((name, recorder), recorder_samples) in recorders.iter().zip(&mut samples) {
                let workload = match *name {
                    "strace" | "tracexec" => format_workload(iteration_count / 20, path),
                    "alibi" => format_workload(iteration_count, &path.replace("bin/", "/bin/")),
                    _ => format_workload(iteration_count, path),
                };
                let recorder = format!("{MOUNT_OVERLAY_SCRIPT}; {recorder}");
                recorder_samples.extend(measure_operation(bench, &recorder, &workload));
            }
        }
        let baseline = compute_median(&mut samples[0]);
        println!(
            "  an {operation} of {path} takes {baseline:.2} µs on an overlay, and {:.2} µs without",
            compute_median(&mut no_overlay_samples)
        );
        let mut overheads = Vec::new();
        for ((name, _), recorder_samples) in recorders.iter().zip(&mut samples).skip(1) {
            if recorder_samples.is_empty() {
                assert_ne!(*name, "alibi", "alibi did not run");
                println!("  {name} DID NOT RUN");
            } else {
                let overhead = compute_median(recorder_samples) - baseline;
                println!("  {name:<12} adds {overhead:>10.2} µs");
                overheads.push(overhead);
            }
        }
        let min_peer_overhead = overheads[1..].iter().copied().fold(f64::NAN, f64::min);
        let label = format!("overhead of an {operation} / the best peer's");
        check_target(&label, overheads[0] / min_peer_overhead, 0.25);
    }
}

pub fn measure_event_loss(bench: &BenchEnvironment) {
    prepare_workload(bench);
    for (backend, open_count) in [("host", 10_000_000), ("auto", 1_000_000)] {
        let recorder = format!("$0 run --quiet --backend {backend} -- $1");
        let workload = format!("./tricks opens {open_count} file");
        let microseconds = measure_operation(bench, &recorder, &workload).unwrap();
        let run =
            RunStore::new(bench.ensure_directory("home")).find_run("last").unwrap().open().unwrap();
        let mut read_count = 0;
        let mut pause_count = 0;
        let count_event = |event: alibi_schemas::Event| {
            match event.kind {
                EventKind::File(file)
                    if file.op == FileOp::Read && file.path == "/workspace/file" =>
                {
                    read_count += 1
                }
                EventKind::Pause { .. } => pause_count += 1,
                _ => {}
            }
            Ok::<_, alibi_recorder::Error>(())
        };
        run.scan_events(0, EventTypeSet::ALL, count_event).unwrap();
        println!(
            "  {open_count} opens on {}: {microseconds:.2} µs each, {pause_count} pauses",
            run.plan().machine.backend
        );
        check_target("opens missing from the recording", f64::from(open_count - read_count), 0.0);
    }
}
