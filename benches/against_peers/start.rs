//! The startup time of a sandbox, and its idle memory use.

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::time::Duration;

use alibi_assets::{Cache, Image};
use alibi_vmm::{
    Accelerator, BootFiles, DrivePaths, Initramfs, Kernel, Machine, Qemu, ScratchDrive, StartMode,
    Template, TemplateInputs, VmHardware, VmStartConfig, find_kvm_problem,
};

use crate::harness::{
    BenchEnvironment, check_target, get_cache_directory, measure_medians, print_duration,
};

const RUN_COMMAND: &str = "alibi run --quiet --backend qemu";

/// The peer is the same QEMU, kernel and image, under an init that only runs the program. Its
/// duration ends when the init responds.
pub fn measure_warm_start(bench: &BenchEnvironment) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/against_peers/bare_init.rs");
    let mut rustc = bench.build_command(
        "init",
        "rustc --edition 2024 -O -Cstrip=symbols -Ctarget-feature=+crt-static",
    );
    assert!(rustc.arg(source).status().unwrap().success());
    let init = fs::read(bench.ensure_directory("init").join("bare_init")).unwrap();

    let cache = &Cache::new(get_cache_directory(), Cache::DEFAULT_MAX_BYTES);
    let qemu = Qemu::find(cache, find_kvm_problem().map_or(Accelerator::Kvm, |_| Accelerator::Tcg))
        .unwrap();
    let kernel = Kernel::get(cache, None, &alibi_ebpf::list_guest_symbol_sets(), &|_| ()).unwrap();
    let template_inputs = &TemplateInputs {
        boot: BootFiles {
            initramfs: Initramfs::get(cache, &kernel, &init, &blake3::hash(&init).to_hex())
                .unwrap(),
            kernel,
        },
        image: Image::get_base(cache, &|_| ()).unwrap().into(),
        scratch: ScratchDrive::get(cache, 16 << 20).unwrap(),
    };
    let hardware = VmHardware { cpus: 1, memory_mib: 512, guest_port: ("bare", 0) };
    let exec_once = |machine: &mut Machine| {
        let mut response = [0];
        machine
            .stream
            .write_all(b"x")
            .and_then(|()| machine.stream.read_exact(&mut response))
            .unwrap();
        assert_eq!(response, [1]);
        Ok(())
    };
    let timeout = Duration::from_secs(60);
    let image = &template_inputs.image.path();
    let drives = DrivePaths { image, inputs: image, scratch: &template_inputs.scratch.path() };
    let start_config = VmStartConfig {
        writes_scratch_in_place: false,
        cache,
        hardware,
        drives,
        origin: StartMode::Boot(&template_inputs.boot),
        cgroup: None,
        timeout,
    };
    let template =
        Template::get(&qemu, template_inputs, &start_config, &|_| (), exec_once).unwrap();

    let running_machine = std::cell::Cell::new(None);
    let restore_bare_vm = || {
        let mut machine = template.restore(&qemu, &start_config).unwrap();
        exec_once(&mut machine).unwrap();
        running_machine.set(Some(machine));
    };
    let [bare_time, _, warm_time] = measure_medians(
        30,
        [&restore_bare_vm, &|| drop(running_machine.take()), &|| {
            bench.run_command("empty", &format!("{RUN_COMMAND} true"))
        }],
    );
    let [cold_time] =
        measure_medians(3, [&|| bench.run_command("empty", &format!("{RUN_COMMAND} --cold true"))]);
    print_duration("a bare restore and one exec", bare_time);
    print_duration("alibi run -- true", warm_time);
    print_duration("alibi run --cold -- true", cold_time);
    check_target("warm start / bare restore", warm_time.div_duration_f64(bare_time), 3.0);
}

/// Measures the start time with an unchanged git repository of 20,000 files and 1 GiB.
pub fn measure_unchanged_workspace(bench: &BenchEnvironment) {
    let mut random_bytes = blake3::Hasher::new().finalize_xof();
    for file_index in 0..20_000 {
        let mut content = vec![0; if file_index % 100 == 0 { 5 << 20 } else { 1300 }];
        random_bytes.fill(&mut content);
        fs::write(
            bench
                .ensure_directory(&format!("large/{}/{}", file_index / 1000, file_index / 20))
                .join(file_index.to_string()),
            content,
        )
        .unwrap();
    }
    let git = "git -c user.name=bench -c user.email=bench@example.test -c core.compression=0 -c gc.auto=0 -c pack.window=0";
    for step in ["init --quiet", "add .", "commit --quiet -m all", "repack -adq"] {
        bench.run_command("large", &format!("{git} {step}"));
    }
    bench.run_command("large", "sync");
    let build_run_task =
        |directory| move || bench.run_command(directory, &format!("{RUN_COMMAND} true"));
    let [git_time, empty_time, large_time] = measure_medians(
        30,
        [
            &|| bench.run_command("large", "git status"),
            &build_run_task("empty"),
            &build_run_task("large"),
        ],
    );
    print_duration("git status", git_time);
    print_duration("a run on an empty workspace", empty_time);
    print_duration("a run on 1 GiB that has not changed", large_time);
    check_target(
        "time added / git status",
        large_time.saturating_sub(empty_time).div_duration_f64(git_time),
        2.0,
    );
}

/// Measures packing 50,000 files, most of a few KiB as in a source tree. Changing one file rebuilds
/// the drive.
pub fn measure_workspace_packing(bench: &BenchEnvironment) {
    let mut random_bytes = blake3::Hasher::new().finalize_xof();
    for file_index in 0..50_000 {
        let mut content =
            vec![0; if file_index % 100 == 0 { 100_000 } else { 100 + file_index * 37 % 8000 }];
        random_bytes.fill(&mut content);
        for byte in &mut content {
            *byte = b"etaoin shrdlu(){}\n"[usize::from(*byte) % 18];
        }
        fs::write(
            bench
                .ensure_directory(&format!("many/{}/{}", file_index / 1000, file_index / 20))
                .join(format!("{file_index}.c")),
            content,
        )
        .unwrap();
    }
    bench.run_command("many", "sync");
    let run_after_change = || {
        fs::write(bench.ensure_directory("many").join("changed"), "").unwrap();
        bench.run_command("many", &format!("{RUN_COMMAND} true"));
    };
    let create_archive = || bench.run_command("many", "tar cf ../many.tar .");
    let remove_archive = || fs::remove_file(bench.ensure_directory("").join("many.tar")).unwrap();
    // The repository is outside the directory, so that the packed files are the same without it.
    let git = "git --git-dir ../many.git --work-tree . -c user.name=bench -c user.email=bench@example.test -c gc.auto=0";
    for step in ["init --quiet", "add .", "commit --quiet -m all"] {
        bench.run_command("many", &format!("{git} {step}"));
    }
    let [git_time, tar_time, _, empty_time, large_time] = measure_medians(
        7,
        [
            &|| bench.run_command("many", &format!("{git} status")),
            &create_archive,
            &remove_archive,
            &|| bench.run_command("empty", &format!("{RUN_COMMAND} true")),
            &run_after_change,
        ],
    );
    print_duration("tar", tar_time);
    print_duration("a run on an empty workspace", empty_time);
    print_duration("a run on 50,000 files that must be packed", large_time);
    check_target(
        "time added / tar",
        large_time.saturating_sub(empty_time).div_duration_f64(tar_time),
        2.0,
    );
    print_duration("git status", git_time);
    let added_time = large_time.saturating_sub(empty_time);
    check_target("time added / git status", added_time.div_duration_f64(git_time), 2.0);
}

/// Compares the time that one edit adds to a run, in one directory of 10,000 and of 100,000 files.
pub fn measure_edit_collection(bench: &BenchEnvironment) {
    let [small_time, large_time] = [10_000, 100_000].map(|file_count| {
        let name = file_count.to_string();
        let directory = bench.ensure_directory(&name);
        for file_index in 0..file_count {
            fs::write(directory.join(file_index.to_string()), "old\n").unwrap();
        }
        let [idle_time, edit_time] = measure_medians(
            9,
            [&|| bench.run_command(&name, &format!("{RUN_COMMAND} test -e 1")), &|| {
                bench.run_command(&name, &format!("{RUN_COMMAND} truncate -s 1 1"))
            }],
        );
        let added_time = edit_time.saturating_sub(idle_time);
        print_duration(&format!("added by one edit among {file_count} files"), added_time);
        added_time
    });
    check_target("100,000 files / 10,000", large_time.div_duration_f64(small_time), 2.0);
}

pub fn measure_idle_memory(bench: &BenchEnvironment) {
    const SANDBOX_COUNT: usize = 100;
    let helper = bench.ensure_directory("helper").join("helper");
    let mut install = bench.build_command("empty", "alibi install-helper --group 0");
    assert!(install.env("ALIBI_HELPER", &helper).output().unwrap().status.success());
    let start_sandbox = |_| {
        let mut command = bench.build_command("empty", &format!("{RUN_COMMAND} -- sh -c"));
        let mut child = command
            .env("ALIBI_HELPER", &helper)
            .arg("echo; read line")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        child
    };
    let mut run_processes: Vec<Child> = (0..SANDBOX_COUNT).map(start_sandbox).collect();
    std::thread::sleep(Duration::from_secs(20));
    let total_kib: u64 = run_processes
        .iter()
        .map(|run_process| read_private_kib(&run_process.id().to_string()))
        .sum();
    for run_process in &mut run_processes {
        run_process.stdin.take().unwrap().write_all(b"\n").unwrap();
        assert!(run_process.wait().unwrap().success());
    }
    check_target(
        "MiB private to each of 100, after 20 s",
        total_kib as f64 / 1024.0 / SANDBOX_COUNT as f64,
        40.0,
    );
}

/// Returns the private memory of the process `pid` and all its descendants.
fn read_private_kib(pid: &str) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let private_sizes = rollup
        .lines()
        .filter(|line| line.starts_with("Private_"))
        .filter_map(|line| line.split_whitespace().nth(1));
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let children: String =
        threads.map(|thread| fs::read_to_string(thread.path().join("children")).unwrap()).collect();
    private_sizes
        .map(|kib| kib.parse::<u64>().unwrap())
        .chain(children.split_whitespace().map(read_private_kib))
        .sum()
}
