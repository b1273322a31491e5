//! A real `npm install` and a real `cargo build`, with and without recording, and each command
//! on the recorded runs. The packages are fetched first, and the host's toolchains are copied into
//! the workspace. Requires root.

use std::fs;
use std::process::Stdio;

use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;

use crate::harness::{BenchEnvironment, compute_median, print_duration};

/// Each project's name, its one-time setup script for the host, and its build command.
const PROJECTS: [(&str, &str, &str); 2] = [
    (
        "npm",
        r#"mkdir bin; cp "$(command -v node)" bin; cp -r "$(npm root --global)/npm" npm
           echo {} >package.json
           npm install --silent --cache cache --no-package-lock eslint express jest webpack
           npm config get registry >registry; rm -r node_modules"#,
        "node npm/bin/npm-cli.js install --silent --offline --no-audit --no-package-lock \
            --cache cache --registry $(cat registry)",
    ),
    (
        "cargo",
        r#"cp -r "$(rustc --print sysroot)/bin" "$(rustc --print sysroot)/lib" .; mkdir src .cargo
           printf '[workspace]\n[package]\nname = "app"\nedition = "2024"\n' >Cargo.toml
           echo 'fn main() {}' >src/main.rs
           cargo add --quiet regex serde_json serde --features serde/derive
           cargo vendor 2>/dev/null >config; mv config .cargo/config.toml"#,
        "cargo build --quiet --offline --jobs 2",
    ),
];

pub fn measure_project_builds(bench: &BenchEnvironment) {
    let recorded_shell = format!(
        "alibi run --quiet --backend host --cpus 2 --memory 4GiB --disk 4GiB --image {TOOLCHAIN_IMAGE} -- sh -e"
    );
    for (name, setup_script, build_command) in PROJECTS {
        assert!(bench.build_command(name, "sh -ec").arg(setup_script).status().unwrap().success());
        // Without its own repository, the project would inherit the ignore rule for `target/`.
        bench.run_command(name, "git init --quiet");
        let script = format!(
            "PATH=$PWD/bin:$PATH; start_time=$(date +%s%N); {build_command}; echo $(($(date +%s%N) - start_time))"
        );
        fs::write(bench.ensure_directory(name).join("build.sh"), script).unwrap();
        let measure_seconds = |shell: &str| {
            let output =
                bench.build_command(name, shell).arg("build.sh").stdout(Stdio::piped()).output();
            let output = output.unwrap();
            assert!(output.status.success(), "{output:?}");
            for output_directory in ["node_modules", "target"] {
                let _ = fs::remove_dir_all(bench.ensure_directory(name).join(output_directory));
            }
            String::from_utf8_lossy(&output.stdout).trim().parse::<f64>().unwrap() / 1e9
        };
        let samples =
            [(); 3].map(|()| [measure_seconds("sh -e"), measure_seconds(&recorded_shell)]);
        let [unrecorded_seconds, recorded_seconds] =
            [0, 1].map(|variant| compute_median(&mut samples.map(|seconds| seconds[variant])));
        println!(
            "  {name}: {unrecorded_seconds:.1} s unrecorded, {recorded_seconds:.1} s recorded"
        );

        let run_command_line = format!("{recorded_shell} build.sh");
        for command_line in
            [&run_command_line, "alibi diff last", "alibi verify last", "alibi export last -f html"]
        {
            let measurement = bench.measure_command(name, command_line);
            let subcommand = command_line.split(' ').nth(1).unwrap();
            print_duration(
                &format!(
                    "  alibi {subcommand}, from start to exit: {:.0} MiB",
                    measurement.peak_mib
                ),
                measurement.elapsed_time,
            );
        }
    }
}
