//! Compares the TUI's latency on ten million events with that on ten thousand. The benchmark
//! re-executes itself on a pseudo-terminal, and measures the time from a key to its effect on the
//! screen.
#![allow(clippy::unwrap_used, clippy::print_stdout, reason = "a benchmark")]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use alibi_recorder::{BlobPack, NewEvent, RunDirectory, RunStore, RunWriter};
use alibi_schemas::{
    EndCause, EventKind, EventSource, ExecEvent, FileOp, OutputStream, ProcessExit, ProcessKey,
    RunEnd, RunPlan, Timestamp, WindowSize,
};
use alibi_tui::{ControllerCommand, InitialScreen, LaunchSource, RunController};
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};

const EVENT_COUNTS: [u64; 2] = [10_000, 10_000_000];
const EVENTS_PER_PROCESS: u64 = 500;
/// The rate at which the live run appends events.
const EVENTS_PER_SECOND: u64 = 100_000;

fn main() {
    if let [_, subcommand, store, run] = &env::args().collect::<Vec<_>>()[..]
        && subcommand == "show"
    {
        nix::unistd::setsid().unwrap();
        let store = RunStore::new(store.into());
        let initial_screen =
            store.find_run(run).map_or(InitialScreen::RunList, InitialScreen::Watch);
        return alibi_tui::run_interface(store, Arc::new(UnusedController), initial_screen)
            .unwrap()
            .unwrap();
    }
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let store = RunStore::new(directory.path().into());
    for size in EVENT_COUNTS {
        let mut build = BuildRunWriter::new(&store, &format!("of-{size}"));
        build.append_until(size);
        build
            .writer
            .finish(RunEnd::new(EndCause::Finished, Some(ProcessExit::Code(0)), None))
            .unwrap();
    }
    measure_first_frame(&store);
    measure_seeks(&store);
    measure_live_run(&store);
    let mut list = TuiProcess::open(&store, "");
    list.wait_for_text("open to see");
    list.wait_until_idle();
    println!("CPU, idle on the list: {:.1?} in 5 s", list.measure_idle_cpu());
}

fn measure_first_frame(store: &RunStore) {
    let measure_once = |size| {
        let start_time = Instant::now();
        let mut viewer = TuiProcess::open(store, &format!("of-{size}"));
        viewer.wait_for_text("q quit");
        start_time.elapsed()
    };
    print_comparison(
        "first frame",
        Vec::from_iter((0..31).map(|_| EVENT_COUNTS.map(measure_once))),
    );
}

fn measure_seeks(store: &RunStore) {
    let mut viewers =
        EVENT_COUNTS.map(|size| (size, TuiProcess::open(store, &format!("of-{size}"))));
    let start_time = Instant::now();
    let mut measure_seek = |name, view: &str, round_count: u64| {
        let measure_round = |round: u64| {
            viewers.each_mut().map(|(size, viewer)| {
                let seq = (round + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) % (*size - 100);
                viewer.send_keys(&format!("{view}:{seq}"));
                viewer.wait_for_text(&format!(" > {seq}"));
                viewer.measure_latency("\r", "q quit")
            })
        };
        print_comparison(name, (0..round_count).map(measure_round).collect());
    };
    measure_seek("seek, during the analysis", "3", 100);
    for (_, viewer) in &mut viewers {
        viewer.wait_until_idle();
    }
    println!("analysis of the long run: {:.1?}", start_time.elapsed());
    for (name, view) in
        [("events", "3"), ("story", "1"), ("tree", "4"), ("files", "5"), ("terminal", "7")]
    {
        let measure_round = |round: u64| {
            viewers.each_mut().map(|(_, viewer)| {
                let position = format!("{:.2}%", (round * 6181 % 9999) as f64 / 100.0);
                viewer.send_keys(&format!("{view}:{position}"));
                viewer.wait_for_text(&format!(" > {position}"));
                viewer.measure_latency("\r", "q quit")
            })
        };
        print_comparison(
            &format!("seek in time, in the {name}"),
            (0..200).map(measure_round).collect(),
        );
    }

    let [_, (_, long_run_viewer)] = &mut viewers;
    long_run_viewer.send_keys("3g/no such text\r");
    let start_time = Instant::now();
    long_run_viewer.wait_for_text("searching…");
    print_latencies(
        "key, during a search",
        long_run_viewer.measure_keys_while(|screen| screen.contains("searching…")),
    );
    println!("search of all the long run: {:.1?}", start_time.elapsed());
    long_run_viewer.send_keys("fkind:read\r");
    long_run_viewer.wait_for_text("reading…");
    print_latencies(
        "key, during a filter",
        long_run_viewer.measure_keys_while(|screen| screen.contains("reading…")),
    );
    println!("peak memory, on the long run: {}", long_run_viewer.read_peak_memory());
    println!("CPU, idle on the long run: {:.1?} in 5 s", long_run_viewer.measure_idle_cpu());
}

fn measure_live_run(store: &RunStore) {
    let mut build = BuildRunWriter::new(store, "live");
    let mut viewer = TuiProcess::open(store, "live");
    viewer.wait_for_text("● live");
    let writer_thread = thread::spawn(move || {
        let start_time = Instant::now();
        for tenth in 1..=150 {
            build.append_until(tenth * EVENTS_PER_SECOND / 10);
            build.writer.flush().unwrap();
            thread::sleep(
                (Duration::from_millis(100) * tenth as u32).saturating_sub(start_time.elapsed()),
            );
        }
        (build.event_count as f64 / start_time.elapsed().as_secs_f64(), build)
    });
    viewer.send_keys("3");
    let latencies = viewer.measure_keys_while(|_| !writer_thread.is_finished());
    let (rate, _live_writer) = writer_thread.join().unwrap();
    print_latencies(&format!("key, under {rate:.0} live events a second"), latencies);
    println!("CPU, on a live run that is quiet: {:.1?} in 5 s", viewer.measure_idle_cpu());
}

/// Returns the median, the 99th percentile and the maximum.
fn compute_percentiles(mut latencies: Vec<Duration>) -> [Duration; 3] {
    latencies.sort();
    [50, 99, 100].map(|percent| latencies[(latencies.len() - 1) * percent / 100])
}

fn print_latencies(name: &str, latencies: Vec<Duration>) {
    let sample_count = latencies.len();
    let [median, percentile_99, max_latency] = compute_percentiles(latencies);
    println!(
        "{name}: {median:.1?} ({percentile_99:.1?} at the 99th percentile, {max_latency:.1?} at worst, of {sample_count})"
    );
}

fn print_comparison(name: &str, pairs: Vec<[Duration; 2]>) {
    let [short_run_percentiles, long_run_percentiles] =
        [0, 1].map(|side| compute_percentiles(pairs.iter().map(|pair| pair[side]).collect()));
    let ratio = long_run_percentiles[0].div_duration_f64(short_run_percentiles[0]);
    println!(
        "{name}: {:.1?} against {:.1?}, ratio {ratio:.2}; at worst {:.1?} against {:.1?}",
        long_run_percentiles[0],
        short_run_percentiles[0],
        long_run_percentiles[2],
        short_run_percentiles[2]
    );
}

/// Writes a run in which an agent runs a large build. Each compiler process reads some of 5,000
/// headers, writes a file and prints a line.
struct BuildRunWriter {
    writer: RunWriter,
    start_time: Timestamp,
    event_count: u64,
}

impl BuildRunWriter {
    fn new(store: &RunStore, name: &str) -> Self {
        let plan = RunPlan {
            id: RunStore::generate_id().unwrap(),
            name: Some(name.into()),
            ..RunPlan::default()
        };
        let writer = store.create_run(plan, None).unwrap();
        let mut build =
            Self { writer, start_time: std::time::SystemTime::now().into(), event_count: 1 };
        build.add_event(0, EventKind::Resize(WindowSize { columns: 80, rows: 24 }));
        build.spawn_process(10, 1, &["agent"]);
        let call = r#"{"type":"assistant","message":{"content":[{"type":"tool_use","id":"c","name":"Bash","input":{"command":"make"}}]}}"#;
        let blob =
            build.writer.append_blob(BlobPack::Traces, format!("{call}\n").as_bytes()).unwrap();
        build.add_event(0, EventKind::Trace { path: "/trace.jsonl".into(), offset: 0, blob });
        build.spawn_process(11, 10, &["sh", "-c", "make"]);
        build.spawn_process(12, 11, &["make"]);
        build
    }

    fn add_event(&mut self, pid: u32, kind: EventKind) {
        let time = self.start_time.saturating_add(Duration::from_nanos(
            self.event_count * (1_000_000_000 / EVENTS_PER_SECOND),
        ));
        let process = (pid > 0).then_some(ProcessKey { pid, pid_start: 0 });
        self.writer
            .append(&NewEvent {
                time,
                guest_ns: Some(time.0 as u64),
                source: EventSource::Guest,
                process,
                kind,
            })
            .unwrap();
        self.event_count += 1;
    }

    fn spawn_process(&mut self, pid: u32, ppid: u32, argv: &[&str]) {
        let exe = format!("/usr/bin/{}", argv[0]);
        let argv = argv.iter().map(ToString::to_string).collect();
        self.add_event(pid, EventKind::Fork { ppid, ppid_start: 0 });
        self.add_event(
            pid,
            EventKind::Exec(ExecEvent {
                exe,
                argv,
                cwd: "/workspace".into(),
                ppid,
                ..ExecEvent::default()
            }),
        );
    }

    fn append_until(&mut self, until: u64) {
        let build_file_event = |op, path| EventKind::File(alibi_schemas::FileEvent::new(op, path));
        while self.event_count < until {
            let unit = self.event_count / EVENTS_PER_PROCESS;
            let pid = 100 + unit as u32;
            let source = format!("src/unit{unit}.c");
            self.spawn_process(pid, 12, &["cc", "-O2", "-c", &source]);
            for header in (0..EVENTS_PER_PROCESS - 5).map(|index| (unit * 37 + index * 7) % 5000) {
                self.add_event(
                    pid,
                    build_file_event(
                        FileOp::Read,
                        format!("/usr/include/lib{}/part{header}.h", header % 40),
                    ),
                );
            }
            self.add_event(
                pid,
                build_file_event(FileOp::Write, format!("/workspace/build/unit{unit}.o")),
            );
            let line = format!("\x1b[32m  CC\x1b[m {source}\r\n");
            let blob = self.writer.append_blob(BlobPack::Output, line.as_bytes()).unwrap();
            self.add_event(
                0,
                EventKind::Output { stream: OutputStream::Terminal, blob, text: None },
            );
            self.add_event(pid, EventKind::Exit(ProcessExit::Code(0)));
        }
    }
}

struct TuiProcess {
    process: Child,
    terminal: File,
    screen: vt100::Parser,
}

impl TuiProcess {
    fn open(store: &RunStore, run: &str) -> Self {
        let pty = openpty(&Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }, None)
            .unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg("show").arg(store.root()).arg(run).stdin(pty.slave.try_clone().unwrap());
        let screen = vt100::Parser::new(40.try_into().unwrap(), 120.try_into().unwrap(), 0);
        Self {
            process: command.stdout(pty.slave).spawn().unwrap(),
            terminal: pty.master.into(),
            screen,
        }
    }

    fn send_keys(&mut self, keys: &str) {
        self.terminal.write_all(keys.as_bytes()).unwrap();
    }

    /// Processes available output. Returns false if none arrives within `timeout_millis`.
    fn read_output(&mut self, timeout_millis: u16) -> bool {
        let is_readable =
            poll(&mut [PollFd::new(self.terminal.as_fd(), PollFlags::POLLIN)], timeout_millis)
                == Ok(1);
        if is_readable {
            let mut bytes = [0; 1 << 16];
            let byte_count = self.terminal.read(&mut bytes).unwrap();
            self.screen.process(&bytes[..byte_count]);
        }
        is_readable
    }

    fn wait_for_text(&mut self, text: &str) {
        while !self.screen.screen().contents().contains(text) {
            assert!(
                self.read_output(60_000),
                "timed out waiting for {text:?} in\n{}",
                self.screen.screen().contents()
            );
        }
    }

    fn measure_latency(&mut self, keys: &str, result: &str) -> Duration {
        let start_time = Instant::now();
        self.send_keys(keys);
        self.wait_for_text(result);
        start_time.elapsed()
    }

    /// Repeatedly opens and closes the help, which redraws the entire screen, while `predicate`
    /// holds.
    fn measure_keys_while(&mut self, predicate: impl Fn(&str) -> bool) -> Vec<Duration> {
        let mut latencies = Vec::new();
        while predicate(&self.screen.screen().contents()) {
            latencies.extend([
                self.measure_latency("?", "Esc close"),
                self.measure_latency("?", "q quit"),
            ]);
            thread::sleep(Duration::from_millis(20));
        }
        latencies
    }

    fn wait_until_idle(&mut self) {
        while self.read_output(300) || self.screen.screen().contents().contains("reading…") {}
    }

    fn get_proc_path(&self, file: &str) -> std::path::PathBuf {
        Path::new("/proc").join(self.process.id().to_string()).join(file)
    }

    fn read_peak_memory(&self) -> String {
        let status = fs::read_to_string(self.get_proc_path("status")).unwrap();
        let kibibytes =
            status.split_whitespace().skip_while(|subcommand| *subcommand != "VmHWM:").nth(1);
        format!("{} MiB", kibibytes.unwrap().parse::<u64>().unwrap() >> 10)
    }

    fn measure_idle_cpu(&mut self) -> Duration {
        self.wait_until_idle();
        thread::sleep(Duration::from_secs(2));
        let clock =
            nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(self.process.id() as i32))
                .unwrap();
        let before = clock.now().unwrap();
        thread::sleep(Duration::from_secs(5));
        (clock.now().unwrap() - before).into()
    }
}

impl Drop for TuiProcess {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The benchmark sends no commands.
struct UnusedController;

impl RunController for UnusedController {
    fn list_launch_sources(&self) -> Vec<LaunchSource> {
        unreachable!()
    }

    fn load_launch_source(&self, _: &Path) -> LaunchSource {
        unreachable!()
    }

    fn run_workspace_command(
        &self,
        _: &RunDirectory,
        _: alibi_tui::WorkspaceCommand,
    ) -> Result<String, String> {
        unreachable!()
    }

    fn send_command(&self, _: &RunDirectory, _: ControllerCommand) -> Result<(), String> {
        unreachable!()
    }

    fn suggest_rule(&self, _: &RunDirectory, _: u64) -> Result<String, String> {
        unreachable!()
    }
}
