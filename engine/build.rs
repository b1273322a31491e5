//! Builds the supervisor as a static binary, for embedding. Cargo cannot yet depend on a binary
//! with other flags, so this runs a second Cargo.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for source in ["guest", "ebpf", "relay", "schemas/src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Beside the profiles' folders, so that debug, release and clippy builds share one supervisor.
    let target_dir = out.ancestors().nth(5).ok_or("OUT_DIR is too shallow")?.join("supervisor");
    let built = Command::new(env::var("CARGO")?)
        .args(["build", "--quiet", "--package=alibi-guest", "--profile=guest", "--target", TARGET])
        .arg("--target-dir")
        .arg(&target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !built.success() {
        return Err("cannot build the supervisor".into());
    }
    let supervisor = fs::read(target_dir.join(TARGET).join("guest/alibi-guest"))?;
    println!("cargo::rustc-env=SUPERVISOR_HASH={}", blake3::hash(&supervisor));
    Ok(fs::write(out.join("supervisor"), supervisor)?)
}
