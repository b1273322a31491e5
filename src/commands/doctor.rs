//! `alibi doctor` and `install-helper`.

use std::io::{self, Write};
use std::path::PathBuf;

use alibi_engine::Home;
use alibi_engine::doctor::{DoctorCheck, DoctorStatus, run_checks};
use alibi_schemas::text::escape_control_characters;
use anyhow::{Context, Result};
use clap::Args;
use console::style;
use serde_json::json;

use crate::{exit_code, output};

#[derive(Args)]
#[command(after_help = "Exit status: 0 runs can start, 1 a requirement is missing, 2 error.")]
pub struct DoctorArguments {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// A guest kernel to check
    #[arg(long, env = "ALIBI_KERNEL", value_name = "KERNEL")]
    kernel: Option<PathBuf>,
}

pub fn check_host(home: &Home, arguments: &DoctorArguments) -> Result<u8> {
    let checks = run_checks(home, arguments.kernel.as_deref());
    let is_ready = checks.iter().all(|check| check.status != DoctorStatus::Missing);
    let mut stdout = output::lock_stdout();
    if arguments.json {
        output::write_json(&mut stdout, &json!({"ready": is_ready, "checks": checks}))?;
    } else {
        for check in &checks {
            write_check(&mut stdout, check)?;
        }
        let conclusion = if is_ready {
            "This machine can run alibi."
        } else {
            "No run can start until the missing requirements are fixed."
        };
        writeln!(stdout, "\n{conclusion}")?;
    }
    stdout.flush()?;
    Ok(if is_ready { exit_code::SUCCESS } else { exit_code::NEGATIVE_RESULT })
}

fn write_check(writer: &mut impl Write, check: &DoctorCheck) -> io::Result<()> {
    let status = match check.status {
        DoctorStatus::Ok => style("ok").green(),
        DoctorStatus::Limited => style("limited").yellow(),
        DoctorStatus::Missing => style("missing").red().bold(),
    };
    writeln!(writer, "{status:8} {:12} {}", check.name, escape_control_characters(&check.detail))?;
    if let Some(hint) = &check.fix {
        writeln!(writer, "{:21} fix: {hint}", "")?;
    }
    Ok(())
}

pub fn install_helper(group_id: Option<u32>) -> Result<()> {
    let group_id = group_id.context("run this command with sudo, or as root with --group GID")?;
    let path = alibi_engine::get_helper_path();
    alibi_engine::install_helper(&path, group_id)?;
    output::print_status(&format!("installed {}, for the group {group_id}", path.display()));
    Ok(())
}
