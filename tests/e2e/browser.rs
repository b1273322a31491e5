//! One page in headless Chromium, driven with the DevTools protocol over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::harness::{RunningProcess, TestEnvironment, wait_until};

pub struct Browser {
    _process: RunningProcess,
    command_pipe: ChildStdin,
    message_pipe: BufReader<ChildStdout>,
    session_id: Option<Value>,
    last_command_id: u64,
    /// The protocol's events so far.
    pub events: Vec<Value>,
}

impl Browser {
    /// Opens the file `page_path`, and waits until it has loaded. No host name resolves.
    pub fn open_page(test_env: &TestEnvironment, page_path: &Path) -> Self {
        // Chromium reads commands from descriptor 3, and writes messages to descriptor 4.
        let mut child = (test_env.create_command("sh"))
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args([
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--disable-sync",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
                "--no-proxy-server",
            ])
            .args(["--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"])
            .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", test_env.root.path().join("browser").display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut browser = Self {
            command_pipe: child.stdin.take().unwrap(),
            message_pipe: BufReader::new(child.stdout.take().unwrap()),
            _process: RunningProcess(child),
            session_id: None,
            last_command_id: 0,
            events: Vec::new(),
        };
        let target = browser.send_command("Target.createTarget", json!({"url": "about:blank"}));
        let parameters = json!({"targetId": target["targetId"], "flatten": true});
        browser.session_id =
            Some(browser.send_command("Target.attachToTarget", parameters)["sessionId"].take());
        for domain in ["Log", "Network", "Page", "Runtime"] {
            browser.send_command(&format!("{domain}.enable"), json!({}));
        }
        browser.send_command(
            "Page.navigate",
            json!({"url": format!("file://{}", page_path.display())}),
        );
        browser.wait_for_condition(
            "location.protocol == 'file:' && document.readyState == 'complete'",
        );
        browser
    }

    /// Returns the result of the command `method`.
    pub fn send_command(&mut self, method: &str, parameters: Value) -> Value {
        self.last_command_id += 1;
        let mut command =
            json!({"id": self.last_command_id, "method": method, "params": parameters});
        if let Some(session_id) = &self.session_id {
            command["sessionId"] = session_id.clone();
        }
        self.command_pipe.write_all(format!("{command}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.message_pipe.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium exited during {method}");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            // A dialog blocks the page, so no result would follow.
            assert_ne!(message["method"], "Page.javascriptDialogOpening");
            if message["id"] == self.last_command_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn evaluate_expression(&mut self, expression: &str) -> Value {
        let parameters =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut result = self.send_command("Runtime.evaluate", parameters);
        assert!(result["exceptionDetails"].is_null(), "{expression}: {result}");
        result["result"]["value"].take()
    }

    pub fn wait_for_condition(&mut self, expression: &str) {
        wait_until(expression, || (self.evaluate_expression(expression) == true).then_some(()));
    }

    /// `text` is what the key types.
    pub fn press_key(&mut self, key: &str, text: &str) {
        for event_type in ["keyDown", "keyUp"] {
            self.send_command(
                "Input.dispatchKeyEvent",
                json!({"type": event_type, "key": key, "text": text}),
            );
        }
    }
}
