//! Decides which tests this machine can run.

use std::path::Path;

use serde_json::Value;

use crate::exports::PYTHON;
use crate::fleets::CONDA_PREFIX;
use crate::harness::TestEnvironment;
use crate::matrix::{BackendConfig, TestScope, is_full_matrix};

/// Each takes about 10 s of CPU or more under emulation. Omitting them keeps a cold CI run under 30 minutes.
const SLOW_TRIALS: &[&str] = &[
    "auto_warm::checkpoints::checkpoint_survives_cache_clear_but_not_corruption_or_expiry",
    "auto_warm::faults::run_under_load_loses_no_events_and_leaks_nothing",
    "auto_warm::forks::many_patches_are_tested_in_separate_clones",
    "auto_warm::network::setup_downloads_become_part_of_an_image",
    "auto_warm::recovery::a_full_cache_loses_no_work",
    "auto_warm::recovery::full_temporary_directory_loses_no_commits",
    "auto_warm::recovery::one_signal_does_not_abort_a_long_collection",
    "auto_warm::retest::missing_state_is_inconclusive_and_bad_input_is_an_error",
    "auto_warm::setup::denied_setup_request_gets_setup_rule_suggestions",
    "auto_warm::warm::cache_respects_its_size_limit_and_can_be_cleared",
    "host::statements::psql_pgbench_and_a_driver_work_and_each_statement_has_its_process",
    "qemu_cold::streams::binary_streams_and_the_status_pass_exactly",
    "qemu_cold::workspace::workspace_is_an_exact_private_copy",
    "qemu_warm::builds::strace_and_alibi_agree_on_a_real_build",
    "qemu_warm::evidence::two_thousand_short_processes_are_recorded",
    "qemu_warm::limits::allocation_hits_memory_limit",
    "qemu_warm::limits::endless_write_hits_disk_limit",
    "qemu_warm::limits::single_limit_hit_is_reported_and_command_continues",
    "qemu_warm::warm::concurrent_first_runs_build_one_template",
    "qemu_warm::warm::corrupt_template_is_rebuilt",
];

/// The report of `alibi doctor --json`.
pub struct HostCapabilities(Value);

impl HostCapabilities {
    pub fn detect() -> Self {
        let test_env = TestEnvironment::new(BackendConfig::DEFAULT);
        Self(test_env.run_alibi(&["doctor", "--json"]).parse_json())
    }

    /// A missing QEMU is not a reason, because `make test` installs it.
    pub fn find_skip_reason(
        &self,
        config: BackendConfig,
        scope: TestScope,
        name: &str,
    ) -> Option<&str> {
        let backend_reason = match config.backend {
            "firecracker" => self.find_failure("firecracker").or(self.find_failure("kvm")),
            "host" => self.find_failure("host backend").or(self.find_failure("host probes")),
            _ => None,
        };
        backend_reason.or(match scope {
            _ if SLOW_TRIALS.contains(&name) && !is_full_matrix() => {
                Some("`make test-full` runs this slow test")
            }
            TestScope::EachConfig if config.is_cold && !is_full_matrix() => {
                Some("`make test-full` repeats this test with a cold boot")
            }
            TestScope::FullMatrix | TestScope::Chromium if !is_full_matrix() => {
                Some("`make test-full` runs this test")
            }
            TestScope::Chromium if which::which("chromium").is_err() => {
                Some("`chromium` is not on the PATH")
            }
            TestScope::Landlock if !self.get_detail("jail").contains("landlock") => {
                Some("the kernel has no Landlock")
            }
            TestScope::Namespaces if !self.get_detail("jail").contains("namespaces") => {
                Some("user namespaces are not allowed")
            }
            TestScope::Python if !Path::new(PYTHON).exists() => {
                Some("`make test` installs the Python clients and validators")
            }
            TestScope::Fleet if !Path::new(CONDA_PREFIX).exists() => {
                Some("`make test` installs SeaweedFS and DuckDB if micromamba is available")
            }
            TestScope::Root if !nix::unistd::getuid().is_root() => Some("requires root"),
            TestScope::HostProbes | TestScope::EachProbedVm | TestScope::Root => {
                self.find_failure("host probes")
            }
            _ => None,
        })
    }

    fn get_check(&self, name: &str) -> &Value {
        self.0["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
    }

    fn get_detail(&self, name: &str) -> &str {
        self.get_check(name)["detail"].as_str().unwrap().split(';').next().unwrap()
    }

    fn find_failure(&self, name: &str) -> Option<&str> {
        (self.get_check(name)["status"] != "ok").then(|| self.get_detail(name))
    }
}
