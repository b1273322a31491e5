//! `alibi ssh-config` and `alibi ssh-proxy`.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use alibi_engine::{Error as EngineError, StandardStreams};
use alibi_policy::{MANIFEST_FILE_NAME, Policy};
use alibi_recorder::{RunDirectory, RunReader, RunStore, SSH_HOST_KEY_ALIAS};
use alibi_schemas::RunState;
use alibi_schemas::text::unescape_bytes;
use alibi_ssh::{
    CIPHER_ALGORITHM, HOST_KEY_ALGORITHM, KEY_EXCHANGE_ALGORITHM, SshTarget, serve_connection,
};
use anyhow::{Context, Result, bail, ensure};

use crate::output;

const HOST_SUFFIX: &str = ".alibi";
const RUN_END_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Prints the entry of `run`, or one that matches every run.
pub fn print_ssh_config(store: &RunStore, run: Option<&str>) -> Result<()> {
    let (host_patterns, proxy_argument) = match run {
        Some(run) => {
            let directory = store.find_run(run)?;
            open_live_run(&directory)?;
            let label = directory.name.as_ref().unwrap_or(&directory.id);
            // A name can pass to a later run, so an entry that has been saved keeps working.
            (format!("{label}{HOST_SUFFIX}"), label.clone())
        }
        // Before version 9.6, ssh passes any host name to the shell, even one from a git URL.
        None => (format!("*{HOST_SUFFIX} \"!*'*\""), "'%n'".into()),
    };
    let known_hosts_path = store.keys().load_ssh_host_key()?.known_hosts_path;
    let known_hosts = escape_tokens(&known_hosts_path)?.replace('\\', "\\\\").replace('"', "\\\"");
    let program = env::current_exe().context("cannot find this program's path")?;
    let quote_path =
        |path: &Path| -> Result<_> { Ok(shlex::try_quote(&escape_tokens(path)?)?.into_owned()) };
    let store_root = quote_path(store.root())?;
    let program = quote_path(&program)?;

    let mut stdout = output::lock_stdout();
    let write_result = write!(
        stdout,
        "Host {host_patterns}
  ProxyCommand env ALIBI_HOME={store_root} {program} ssh-proxy -- {proxy_argument}
  HostKeyAlias {SSH_HOST_KEY_ALIAS}
  UserKnownHostsFile \"{known_hosts}\"
  StrictHostKeyChecking yes
  HostKeyAlgorithms {HOST_KEY_ALGORITHM}
  KexAlgorithms {KEY_EXCHANGE_ALGORITHM}
  Ciphers {CIPHER_ALGORITHM}
  ForwardAgent no
  ForwardX11 no
"
    );
    Ok(output::finish_output(&mut stdout, write_result)?)
}

/// Escapes the `%` that starts a token in an ssh configuration. `${` has no escape.
fn escape_tokens(path: &Path) -> Result<String> {
    let text =
        path.to_str().filter(|text| !text.contains(char::is_control) && !text.contains("${"));
    let text = text.with_context(|| format!("an ssh configuration cannot contain {path:?}"))?;
    Ok(text.replace('%', "%%"))
}

fn open_live_run(directory: &RunDirectory) -> Result<RunReader> {
    let run = directory.open()?;
    ensure!(run.state() == RunState::Live, EngineError::NotLive);
    Ok(run)
}

/// Serves SSH on the standard streams, until the client disconnects or the run ends.
pub fn serve_ssh_proxy(store: &RunStore, host: &str) -> Result<()> {
    let directory = match host.strip_suffix(HOST_SUFFIX) {
        Some(run) => store.find_run(host).or_else(|_| store.find_run(run))?,
        None => store.find_run(host)?,
    };
    let mut run = open_live_run(&directory)?;
    let policy = match &run.plan().manifest {
        Some(manifest) => Policy::parse(MANIFEST_FILE_NAME, &unescape_bytes(&manifest.text))?,
        None => Policy::without_manifest(),
    };
    let target = SshTarget { run: directory, home_directory: policy.user().home.clone() };
    let host_key = store.keys().load_ssh_host_key()?;
    // ssh sends SIGHUP when it exits, which would kill the sessions instead of hanging them up.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::default())?;

    let StandardStreams { stdin, stdout, .. } = StandardStreams::inherited()?;
    let (result_sender, results) = mpsc::channel();
    thread::spawn(move || {
        result_sender.send(serve_connection(target, &host_key.seed, stdin, stdout))
    });
    loop {
        match results.recv_timeout(RUN_END_POLL_INTERVAL) {
            // The sessions have had one more interval to deliver their exit statuses.
            Err(RecvTimeoutError::Timeout) if run.state() != RunState::Live => {
                bail!("the run has ended")
            }
            Err(RecvTimeoutError::Timeout) => {
                run.refresh()?;
            }
            result => return Ok(result.context("the SSH server has stopped")??),
        }
    }
}
