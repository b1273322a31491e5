//! A two-day task with Claude Code: a continuation, a host edit, a published port and a held push.
#![allow(clippy::print_stdout, reason = "`--nocapture` shows each screen")]

use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{fs, thread};

use alibi_test_support::origin::{HttpMessage, OriginServer};
use alibi_test_support::scripted_model::Action::{Background, Edit, Read, Shell};
use alibi_test_support::scripted_model::{Agent, Script, ScriptedModel};

use super::launch::{build_run_arguments, build_variables, write_manifest};
use super::tasks::build_turn;
use crate::approvals::{serve_git_push, wait_for_held_request};
use crate::harness::{CommandExt, RunningProcess, TestEnvironment};
use crate::pty::Pty;
use crate::terminal::KillOnDrop;

const CREATE_PROJECT_SCRIPT: &str = r#"set -e
echo '{"name": "timer", "private": true, "scripts": {"test": "node --test"}}' >package.json
cat >timer.js <<'END'
const ms = require('ms');

exports.formatSeconds = (seconds) => ms(seconds);
END
cat >timer.test.js <<'END'
const { formatSeconds } = require('./timer');

require('node:test')('minutes', (t) => t.assert.equal(formatSeconds(120), '2m'));
END
cat >server.js <<'END'
const { formatSeconds } = require('./timer');

const title = require('node:fs').readFileSync('title.txt', 'utf8').trim();
require('node:http').createServer((request, response) => {
  response.setHeader('Content-Type', 'text/html');
  response.end(`<script>document.write('${title}' + ': ${formatSeconds(180)}')</script>`);
}).listen(8731, '127.0.0.1');
END
mkdir .claude; echo '{"prefersReducedMotion": true}' >.claude/settings.json
echo Timer >title.txt; printf 'node_modules/\nalibi.toml\n' >.gitignore
git init -q --template= -b main; git add .; git commit -qm 'Start the timer'
git clone -q --bare . ../remote.git; git remote add origin https://api.test/timer.git"#;

/// Under emulation, Claude Code's animations compete with its commands for the CPU.
const STEP_TIMEOUT: Duration = Duration::from_mins(15);
const ESCAPE_KEY: &str = "\x1b";
/// Ctrl-].
const STOP_TYPING_KEY: &str = "\x1d";
const SERVER_PORT: u16 = 8731;
const NEW_TITLE: &str = "Green tea";

const FIRST_DAY: Script = Script {
    prompt: "Install what is missing, then repair the failing test.",
    turns: &[
        build_turn("`ms` is not installed.", &[Shell("npm install ms@2.1.3")], "added 1 package"),
        build_turn("Now the tests.", &[Shell("npm test")], "120ms"),
        build_turn("", &[Read("timer.js")], "formatSeconds"),
        build_turn(
            "`ms` takes milliseconds.",
            &[Edit(
                "timer.js",
                "exports.formatSeconds = (seconds) => ms(seconds);",
                "exports.formatSeconds = (seconds) => ms(seconds * 1000);",
            )],
            "",
        ),
        build_turn("", &[Shell("npm test")], "pass 1"),
        build_turn(
            "",
            &[Shell("git add -A && git commit -m 'Convert seconds'")],
            "3 files changed",
        ),
    ],
    summary: "I added `ms` to `package.json` and fixed `timer.js`. The test passes, and I committed the work. Done for today.",
};

const SECOND_DAY: Script = Script {
    prompt: "Show me the page with my new title, then push.",
    turns: &[
        build_turn("I'll read the title.", &[Read("title.txt")], NEW_TITLE),
        build_turn("I'll start the server.", &[Background("node server.js")], ""),
        build_turn("", &[Shell("until curl -fs http://127.0.0.1:8731/; do sleep 1; done")], "3m"),
        build_turn("", &[Shell("git commit -am 'Change the title'")], "1 file changed"),
        build_turn("", &[Shell("git push origin main")], "main -> main"),
        build_turn("", &[Shell("kill $(pgrep -f '^node server.js')")], ""),
    ],
    summary: "I committed your title, and pushed both commits.",
};

struct TwoDayTask<'a> {
    test_env: &'a TestEnvironment,
    model: ScriptedModel,
    _remote: OriginServer,
    _kill_guard: KillOnDrop<'a>,
}

impl<'a> TwoDayTask<'a> {
    fn new(test_env: &'a TestEnvironment) -> Self {
        test_env.run_on_host(CREATE_PROJECT_SCRIPT);
        let repository = test_env.root.path().join("remote.git").display().to_string();
        let remote =
            OriginServer::new(move |request, stream| serve_git_push(&repository, request, stream));
        let model = ScriptedModel::start(Agent::Claude, &FIRST_DAY);
        let rule = format!(
            "[[network]]\nhost = 'api.test'\nupstream = '{}'\nallow = ['GET /**']\nask = ['POST /**']\nask_timeout = '10m'\n",
            remote.address
        );
        // Without detection there is no setup stage, so only the agent can install the dependency.
        write_manifest(test_env, &["claude", "--no-detect"], &model, &rule);
        let manifest = fs::read_to_string(test_env.project_directory().join("alibi.toml")).unwrap();
        test_env.write_file(
            "alibi.toml",
            manifest.replacen("registries = []", "registries = ['npm']", 1),
        );
        Self { test_env, model, _remote: remote, _kill_guard: KillOnDrop(test_env) }
    }

    fn begin_second_day(&self) {
        assert!(self.model.is_finished());
        self.test_env.run_on_host(&format!("echo {NEW_TITLE} >title.txt"));
        self.model.add_script(Agent::Claude, &SECOND_DAY);
    }

    /// The page's text is the result of its script, and needs the first day's fix and dependency.
    fn assert_page_loads(&self, host_port: u16) {
        let page = (self.test_env.create_command("chromium"))
            .args(["--headless", "--disable-gpu", "--disable-background-networking"])
            .args(["--disable-component-update", "--no-proxy-server", "--dump-dom"])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", self.test_env.root.path().join("browser").display()))
            .arg(format!("http://127.0.0.1:{host_port}/"))
            .run_to_completion()
            .assert_status(0)
            .stdout();
        assert!(page.contains(&format!("{NEW_TITLE}: 3m")), "{page}");
    }

    fn list_subjects(&self, git_arguments: &str) -> String {
        self.test_env.run_on_host(&format!("git {git_arguments} --format=%s"))
    }

    fn assert_push_is_held(&self) {
        assert_eq!(self.list_subjects("-C ../remote.git log main"), "Start the timer\n");
    }

    fn assert_completed(&self) {
        let Self { test_env, model, .. } = self;
        assert_eq!((model.list_mismatches(), model.is_finished()), (Vec::new(), true));
        let request = model
            .list_authenticated_requests()
            .iter()
            .map(HttpMessage::to_text)
            .rfind(|text| text.contains("main -> main"))
            .unwrap();
        for earlier_text in [FIRST_DAY.prompt, "added 1 package", FIRST_DAY.summary] {
            assert!(request.contains(earlier_text), "the model did not receive {earlier_text:?}");
        }
        let expected_subjects = "Change the title\nConvert seconds\nStart the timer\n";
        assert_eq!(self.list_subjects("-C ../remote.git log main"), expected_subjects);
        assert_eq!(self.list_subjects("log --branches='alibi/*'"), expected_subjects);
        test_env.run_on_host("grep -q 1000 timer.js && grep -q ms package.json");
        for arguments in [&["diff", "last", "--chain"][..], &["verify", "last"]] {
            println!("{}", test_env.run_alibi(arguments).assert_status(0).stdout());
        }
    }
}

pub fn run_from_command_line(test_env: &TestEnvironment) {
    let task = TwoDayTask::new(test_env);
    let create_command = |name, options: &[&str]| {
        let mut command = test_env.create_alibi_command(&build_run_arguments(test_env, name));
        command.args(options).envs(build_variables(test_env));
        command
    };
    let first_day = ["--", "claude", "-p", FIRST_DAY.prompt];
    create_command("day1", &first_day).run_to_completion().assert_status(0);

    task.begin_second_day();
    let host_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mapping = format!("{host_port}:{SERVER_PORT}");
    let mut command = create_command("day2", &["--continue", "day1", "--publish", &mapping]);
    command.args(["--", "claude", "--continue", "-p", SECOND_DAY.prompt]);
    let mut run_process = RunningProcess(command.spawn().unwrap());
    wait_for_step("a held request", || {
        !test_env.run_alibi(&["approvals", "day2"]).0.stdout.is_empty()
    });
    let (_, request_id) = wait_for_held_request(test_env, "/timer.git/git-receive-pack");
    task.assert_page_loads(host_port);
    task.assert_push_is_held();
    test_env.run_alibi(&["approve", "day2", &request_id]).assert_status(0);
    run_process.wait_for_exit().assert_status(0);
    test_env.run_alibi(&["apply", "day2"]).assert_status(0);
    task.assert_completed();
}

#[track_caller]
fn wait_for_step(description: &str, is_complete: impl Fn() -> bool) {
    let start_time = Instant::now();
    while !is_complete() {
        assert!(start_time.elapsed() < STEP_TIMEOUT, "timed out waiting for {description:?}");
        thread::sleep(Duration::from_secs(1));
    }
}

/// Waits for `text`, prints the screen, and sends `keys`.
#[track_caller]
fn respond_to(pty: &mut Pty, text: &str, keys: &str) {
    wait_for_step(text, || pty.screen().contains(text));
    // Claude Code takes a burst of keys for a paste, and a new dialog ignores keys briefly.
    thread::sleep(Duration::from_secs(2));
    println!("{}\n", pty.screen());
    pty.send_keys(keys);
}

fn submit_prompt(pty: &mut Pty, script: &Script) {
    let (ready_text, submit_keys) = Agent::Claude.get_ready_text_and_submit_keys();
    respond_to(pty, "i type", "i");
    respond_to(pty, ready_text, script.prompt);
    respond_to(pty, script.prompt, submit_keys);
}

fn exit_agent(pty: &mut Pty, last_text: &str) {
    respond_to(pty, last_text, "/exit");
    respond_to(pty, "/exit", "\r");
    respond_to(pty, "the run has ended", ESCAPE_KEY);
}

pub fn run_from_terminal_interface(test_env: &TestEnvironment) {
    let task = TwoDayTask::new(test_env);
    let pty = &mut Pty::open_with(test_env, &[], &build_variables(test_env));
    respond_to(pty, "quit", "n");
    respond_to(pty, "Manifests and presets", "\r");
    respond_to(pty, "approve and start", "a");
    submit_prompt(pty, &FIRST_DAY);
    exit_agent(pty, "today.");

    task.begin_second_day();
    respond_to(pty, "exit 0", "C");
    respond_to(pty, "approve and start", "a");
    submit_prompt(pty, &SECOND_DAY);
    respond_to(pty, "waits for approval", STOP_TYPING_KEY);
    respond_to(pty, "approve once", ESCAPE_KEY);
    respond_to(pty, "is listening", "o");
    pty.wait_for_text(&format!(":{SERVER_PORT}"));
    task.assert_page_loads(SERVER_PORT);
    task.assert_push_is_held();
    respond_to(pty, "waiting request", "w");
    respond_to(pty, "approve once", "y");
    respond_to(pty, "commits.", "i");
    exit_agent(pty, "stop typing");
    respond_to(pty, "exit 0", "A");
    respond_to(pty, "Apply these changes?", "y");
    respond_to(pty, "Applied", "\rH");
    respond_to(pty, "Chain of 2 runs", "q");
    task.assert_completed();
}
