//! A real pseudo-terminal with a terminal emulator attached.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::harness::{RunningProcess, TestEnvironment, wait_until};

pub struct Pty {
    pub alibi: RunningProcess,
    master: File,
    slave: File,
    screen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

impl Pty {
    /// Runs alibi on a terminal of 80 columns and 24 rows.
    pub fn open(test_env: &TestEnvironment, arguments: &[&str]) -> Self {
        Self::open_with(test_env, arguments, &[])
    }

    pub fn open_with(
        test_env: &TestEnvironment,
        arguments: &[&str],
        variables: &[(&str, String)],
    ) -> Self {
        let pty =
            openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let [master, slave] = [pty.master, pty.slave].map(|descriptor| {
            fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
            File::from(descriptor)
        });
        let clone_slave = || slave.try_clone().unwrap();
        let mut command = test_env.create_command("setsid");
        command
            .arg("--ctty")
            .arg(crate::harness::get_binary_path())
            .args(arguments)
            .env("TERM", "xterm-256color");
        command.envs(variables.iter().cloned());
        let alibi = RunningProcess(
            command
                .stdin(clone_slave())
                .stdout(clone_slave())
                .stderr(clone_slave())
                .spawn()
                .unwrap(),
        );

        let screen = Arc::new(Mutex::new((
            vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0),
            Vec::new(),
        )));
        let shared_screen = screen.clone();
        let mut output = master.try_clone().unwrap();
        let mut buffer = [0; 4096];
        thread::spawn(move || {
            while let Ok(read_length @ 1..) = output.read(&mut buffer) {
                let (parser, raw_bytes) = &mut *shared_screen.lock().unwrap();
                parser.process(&buffer[..read_length]);
                raw_bytes.extend(&buffer[..read_length]);
            }
        });
        Self { alibi, master, slave, screen }
    }

    pub fn send_keys(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size =
            rustix::termios::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        self.screen
            .lock()
            .unwrap()
            .0
            .screen_mut()
            .set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        rustix::termios::tcsetwinsize(&self.master, size).unwrap();
    }

    pub fn screen(&self) -> String {
        self.screen.lock().unwrap().0.screen().contents()
    }

    /// Every byte that was written to the terminal.
    pub fn raw_output(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap().1).into()
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) -> String {
        wait_until(text, || Some(self.screen()).filter(|screen| screen.contains(text)))
    }

    /// Returns whether lines are edited and echoed, as a shell expects.
    pub fn is_cooked(&self) -> bool {
        tcgetattr(&self.slave).unwrap().local_flags.contains(LocalFlags::ICANON | LocalFlags::ECHO)
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the screen was:\n{}", self.screen());
        }
    }
}
