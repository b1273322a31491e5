use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::matrix::BackendConfig;

const TEMPORARY_DIRECTORY: &str = env!("CARGO_TARGET_TMPDIR");
/// Long enough that only a hang reaches it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

/// Returns the path of the binary under test, which `ALIBI_TEST_BINARY` overrides.
pub fn get_binary_path() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        std::env::var("ALIBI_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_alibi").into())
    });
    &PATH
}

/// A temporary project directory and store. The cache is shared, except after `with_own_cache`.
pub struct TestEnvironment {
    pub root: TempDir,
    pub backend_config: BackendConfig,
    cache: PathBuf,
}

impl TestEnvironment {
    pub fn new(backend_config: BackendConfig) -> Self {
        let test_env = Self {
            root: tempfile::tempdir().unwrap(),
            backend_config,
            cache: Path::new(TEMPORARY_DIRECTORY).join("cache"),
        };
        fs::create_dir(test_env.project_directory()).unwrap();
        test_env
    }

    /// Creates an environment whose private cache has only the kernel and the base image.
    pub fn with_own_cache(&self) -> Self {
        self.run_script("true");
        let mut test_env = Self::new(self.backend_config);
        test_env.cache = test_env.root.path().join("cache");
        fs::create_dir(&test_env.cache).unwrap();
        let copy_script = r#"cp -a "$0"/kernel-* $(find "$0" -path "*/image-*/erofs" -size -20M -printf "%h ") "$1""#;
        self.create_command("sh")
            .args(["-c", copy_script])
            .args([&self.cache, &test_env.cache])
            .run_to_completion()
            .assert_status(0);
        test_env
    }

    pub fn cache_directory(&self) -> &Path {
        &self.cache
    }

    pub fn store_directory(&self) -> PathBuf {
        self.root.path().join("home")
    }

    /// Puts the program of `tests/tricks` in the project.
    pub fn add_tricks(&self) {
        static TRICKS: LazyLock<Vec<u8>> =
            LazyLock::new(|| alibi_test_support::tricks::build_tricks(TEMPORARY_DIRECTORY));
        self.write_file("tricks", &*TRICKS);
    }

    pub fn project_directory(&self) -> PathBuf {
        self.root.path().join("project")
    }

    /// Creates an executable file in the project, or beside it for a path that starts with `../`.
    pub fn write_file(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project_directory().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Writes `alibi.toml`, with `lines` after the version.
    pub fn write_manifest(&self, lines: &str) {
        self.write_file("alibi.toml", format!("version = 1\n{lines}\n"));
    }

    /// Runs `script` on the host in the project directory, asserts success, and returns its stdout.
    #[track_caller]
    pub fn run_on_host(&self, script: &str) -> String {
        let mut command = self.create_command("sh");
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.test");
        }
        command
            .env("LC_ALL", "C")
            .args(["-c", script])
            .run_to_completion()
            .assert_status(0)
            .stdout()
    }

    /// Returns a command for `program` with the working directory and variables that alibi gets.
    pub fn create_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.project_directory())
            .env("ALIBI_HOME", self.store_directory())
            .env("ALIBI_CACHE", &self.cache)
            // The developer's personal file must not apply.
            .env("ALIBI_NO_PERSONAL", "1")
            .env("ALIBI_BOOT_TIMEOUT", WAIT_TIMEOUT.as_secs().to_string())
            .env("ALIBI_BACKEND", self.backend_config.backend)
            .env("ALIBI_COLD", self.backend_config.is_cold.to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn create_alibi_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.create_command(get_binary_path());
        command.args(arguments);
        command
    }

    pub fn run_alibi(&self, arguments: &[&str]) -> CommandOutput {
        self.create_alibi_command(arguments).run_to_completion()
    }

    pub fn create_script_command(&self, script: &str) -> Command {
        self.create_alibi_command(&["run", "--quiet", "--", "sh", "-c", script])
    }

    /// Runs `script` with `alibi run`, asserts success, and returns its stdout.
    pub fn run_script(&self, script: &str) -> String {
        self.create_script_command(script).run_to_completion().assert_status(0).stdout()
    }

    /// Starts a script and waits until it runs.
    pub fn start_script(&self, script: &str) -> RunningProcess {
        let mut command = self.create_script_command(&format!("echo started; {script}"));
        let mut run_process = RunningProcess(command.stdin(Stdio::piped()).spawn().unwrap());
        assert_eq!(run_process.read_line(), "started");
        run_process
    }

    /// Starts a sandbox with these options.
    pub fn create_sandbox(&self, options: &[&str]) -> LiveSandbox<'_> {
        self.attach_sandbox(
            self.run_alibi(&[&["sandbox", "create", "--approve"], options].concat()),
        )
    }

    /// Takes the sandbox id from the output of `alibi sandbox create`.
    pub fn attach_sandbox(&self, create_output: CommandOutput) -> LiveSandbox<'_> {
        LiveSandbox { test_env: self, id: create_output.assert_status(0).stdout().trim().into() }
    }

    pub fn query_json(&self, arguments: &[&str]) -> Value {
        self.run_alibi(arguments).assert_status(0).parse_json()
    }

    /// Returns the events of the last run that match `filter`.
    pub fn list_events(&self, filter: &[&str]) -> Vec<Value> {
        self.run_alibi(&[&["events", "last", "--json"], filter].concat())
            .assert_status(0)
            .parse_json_lines()
    }
}

pub trait CommandExt {
    fn run_to_completion(&mut self) -> CommandOutput;
    fn run_with_input(&mut self, input: &[u8]) -> CommandOutput;
}

impl CommandExt for Command {
    fn run_to_completion(&mut self) -> CommandOutput {
        CommandOutput(self.output().unwrap())
    }

    fn run_with_input(&mut self, input: &[u8]) -> CommandOutput {
        let mut child = self.stdin(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            CommandOutput(child.wait_with_output().unwrap())
        })
    }
}

pub struct CommandOutput(pub Output);

impl CommandOutput {
    #[track_caller]
    pub fn assert_status(self, status: i32) -> Self {
        let truncate_text = |text: String| text.chars().take(3000).collect::<String>();
        assert_eq!(
            self.0.status.code(),
            Some(status),
            "\n{}\n{}",
            truncate_text(self.stdout()),
            truncate_text(self.stderr())
        );
        self
    }

    /// Asserts that stderr has one message containing `cause`, and one hint containing `hint`.
    #[track_caller]
    pub fn assert_error(self, status: i32, cause: &str, hint: &str) {
        let stderr = self.assert_status(status).stderr();
        let is_progress = |line: &&str| {
            ["downloading", "unpacking", "checking", "fetching", "preparing", "building"]
                .iter()
                .any(|progress_verb| line.starts_with(&format!("alibi: {progress_verb}")))
        };
        let lines: Vec<_> = stderr.lines().filter(|line| !is_progress(line)).collect();
        assert!(
            matches!(lines[..], [message_line, hint_line] if message_line.contains(cause) && hint_line.contains(hint)),
            "{stderr}"
        );
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.0.stdout).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into()
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_slice(&self.0.stdout).unwrap()
    }

    pub fn parse_json_lines(&self) -> Vec<Value> {
        self.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A sandbox that is destroyed if its test fails.
pub struct LiveSandbox<'a> {
    test_env: &'a TestEnvironment,
    pub id: String,
}

impl LiveSandbox<'_> {
    pub fn create_command(&self, subcommand: &str, arguments: &[&str]) -> Command {
        self.test_env
            .create_alibi_command(&[&["sandbox", subcommand, &self.id], arguments].concat())
    }

    /// Runs `script` in the sandbox, asserts success, and returns its stdout.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        self.create_command("exec", &[script]).run_to_completion().assert_status(0).stdout()
    }

    pub fn save_checkpoint(&self, options: &[&str]) -> CommandOutput {
        self.test_env.run_alibi(&[&["snapshot", "create", "--of", &self.id], options].concat())
    }
}

impl Drop for LiveSandbox<'_> {
    fn drop(&mut self) {
        self.create_command("destroy", &[]).run_to_completion();
    }
}

/// An `alibi` that is killed if its test fails.
pub struct RunningProcess(pub Child);

impl RunningProcess {
    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn write_line(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    pub fn list_descendants(&self) -> Vec<u32> {
        list_descendants(self.0.id())
    }

    /// The VMM's pid, or the supervisor's on the `host` backend.
    pub fn find_vmm_pid(&self) -> Pid {
        let is_helper = |pid: &u32| {
            fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| {
                line.starts_with(b"alibi-helper") || line.starts_with(b"alibi\0serve-gateway")
            })
        };
        Pid::from_raw(
            self.list_descendants().into_iter().find(|pid| !is_helper(pid)).unwrap() as i32
        )
    }

    /// Waits for the process to exit. Its output must fit the pipe buffers, which are read only
    /// after the exit.
    pub fn wait_for_exit(&mut self) -> CommandOutput {
        let status = wait_until("alibi to end", || self.0.try_wait().unwrap());
        let read_remaining = |pipe: Option<&mut dyn std::io::Read>| {
            let mut bytes = Vec::new();
            pipe.map(|pipe| pipe.read_to_end(&mut bytes).unwrap());
            bytes
        };
        let stdout = read_remaining(self.0.stdout.as_mut().map(|pipe| pipe as _));
        CommandOutput(Output {
            status,
            stdout,
            stderr: read_remaining(self.0.stderr.as_mut().map(|pipe| pipe as _)),
        })
    }
}

impl Drop for RunningProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Lists the descendants of `pid`, parents before their children.
pub fn list_descendants(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let child_lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let children = child_lists.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], list_descendants(child)].concat()).collect()
}

#[track_caller]
pub fn wait_until_exited(pids: &[u32]) {
    let is_alive = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    assert!(!pids.is_empty());
    wait_until("the processes to exit", || (!pids.iter().any(is_alive)).then_some(()));
}

#[track_caller]
pub fn wait_until<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {description}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Generates `length` deterministic, incompressible bytes.
pub fn generate_random_bytes(length: usize) -> Vec<u8> {
    let advance_state =
        |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(1), advance_state)
        .map(|state| (state >> 56) as u8)
        .take(length)
        .collect()
}

/// Returns the fields of an event or finding, joined by spaces. Absent fields are skipped.
pub fn join_fields(value: &Value, names: &[&str]) -> String {
    let format_value =
        |field: &Value| field.as_str().map_or_else(|| field.to_string(), str::to_owned);
    names.iter().filter_map(|name| value.get(name)).map(format_value).collect::<Vec<_>>().join(" ")
}
