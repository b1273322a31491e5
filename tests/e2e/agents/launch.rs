//! The manifest, variables and arguments that run an agent against the scripted model.

use std::{env, fs};

use alibi_test_support::origin::build_trusted_roots;
use alibi_test_support::scripted_model::{Agent, ScriptedModel};

use crate::harness::TestEnvironment;

pub const DUMMY_API_KEY: &str = "dummy-key-for-the-scripted-model";

/// Writes the preset and `extra_tables`, with `model` as the upstream of each of its hosts.
pub fn write_manifest(
    test_env: &TestEnvironment,
    arguments: &[&str],
    model: &ScriptedModel,
    extra_tables: &str,
) {
    test_env.run_alibi(&[&["init"], arguments].concat()).assert_status(0);
    let preset = fs::read_to_string(test_env.project_directory().join("alibi.toml")).unwrap();
    test_env.write_file("alibi.toml", model.redirect_hosts(&preset) + extra_tables);
}

pub fn build_variables(test_env: &TestEnvironment) -> Vec<(&'static str, String)> {
    let trusted_roots_path = test_env.write_file("../trusted.pem", build_trusted_roots());
    let keys = ["ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY", "QWENCLOUD_API_KEY"];
    let trust_variables = [
        ("SSL_CERT_FILE", trusted_roots_path.display().to_string()),
        ("SSL_CERT_DIR", String::new()),
    ];
    keys.map(|name| (name, DUMMY_API_KEY.into())).into_iter().chain(trust_variables).collect()
}

pub fn build_run_arguments<'a>(test_env: &TestEnvironment, name: &'a str) -> [&'a str; 6] {
    let time = if test_env.backend_config.is_vm() { "10m" } else { "5m" };
    ["run", "--approve", "--time", time, "--name", name]
}

/// Returns the run name for `case`.
pub fn name_run(test_env: &TestEnvironment, agent: Agent, case: &str) -> String {
    let name = format!(
        "{}-{case}{}",
        agent.preset(),
        if test_env.backend_config.is_vm() { "-vm" } else { "" }
    );
    link_persistent_store(test_env, &name);
    name
}

/// `ALIBI_AGENTS_HOME` names a store that outlives the test. Its earlier run `name` is deleted.
pub fn link_persistent_store(test_env: &TestEnvironment, name: &str) {
    if let Some(store) = env::var_os("ALIBI_AGENTS_HOME") {
        std::os::unix::fs::symlink(store, test_env.store_directory()).unwrap();
        test_env.run_alibi(&["rm", name]);
    }
}
