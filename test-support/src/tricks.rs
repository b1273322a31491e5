//! Builds `tests/tricks` as a static program, which runs in any image.

use std::path::Path;
use std::process::Command;

pub fn build_tricks(temporary_directory: &str) -> Vec<u8> {
    const TARGET: &str = "x86_64-unknown-linux-gnu";
    let target_directory = Path::new(temporary_directory).join("tricks");
    if std::env::var_os("TRICKS_ARE_BUILT").is_none() {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args("build --quiet --package=alibi-tricks --profile=guest --target".split(' '));
        cargo
            .args([TARGET, "--target-dir"])
            .arg(&target_directory)
            .current_dir(env!("CARGO_MANIFEST_DIR"));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
        assert!(cargo.status().unwrap().success());
    }
    std::fs::read(target_directory.join(TARGET).join("guest/alibi-tricks")).unwrap()
}
