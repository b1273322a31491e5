//! Debian's docker-registry, on loopback.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use crate::environment::{TestEnvironment, run_command};
use crate::fixtures::{MANIFEST_MEDIA_TYPE, TestImage, compute_digest};

/// The repository for all test images.
const REPOSITORY_NAME: &str = "made/up";

/// Unpacked rather than installed, since the package starts a service that listens on every address.
static REGISTRY_BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let binary_path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("docker-registry");
    if !binary_path.exists() {
        let work_directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let script = "apt-get download docker-registry && dpkg-deb -x docker-registry*.deb .";
        run_command(Command::new("sh").args(["-c", script]).current_dir(&work_directory));
        fs::rename(work_directory.path().join("usr/bin/docker-registry"), &binary_path).unwrap();
    }
    binary_path
});

pub struct RegistryServer {
    process: Child,
    pub address: String,
}

impl RegistryServer {
    /// Appends `extra_config` to the registry's config. Pushed images persist in the test's directory.
    pub fn start(environment: &TestEnvironment, extra_config: &str) -> Self {
        let config_path = environment.make_path("registry.yml");
        let log_path = environment.make_path("registry.log");
        let storage = environment.make_path("registry").display().to_string();
        let text = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {storage}}}}}\n\
             http: {{addr: '127.0.0.1:0'}}\n{extra_config}\n"
        );
        fs::write(&config_path, text).unwrap();
        let output = File::create(&log_path).unwrap();
        let mut command = Command::new(&*REGISTRY_BINARY);
        command.arg("serve").arg(config_path).stdout(output.try_clone().unwrap()).stderr(output);
        let mut server = Self { process: command.spawn().unwrap(), address: String::new() };

        let start_time = Instant::now();
        loop {
            let log_text = fs::read_to_string(&log_path).unwrap();
            let rest = log_text.split_once("listening on ").map(|(_, rest)| rest);
            if let Some((address, _)) = rest.and_then(|rest| rest.split_once('"')) {
                server.address = address.into();
                return server;
            }
            assert!(start_time.elapsed() < Duration::from_secs(30), "{log_text}");
            thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn make_source(&self, tag_or_digest: &str) -> String {
        let separator = if tag_or_digest.contains(':') { '@' } else { ':' };
        format!("{}/{REPOSITORY_NAME}{separator}{tag_or_digest}", self.address)
    }

    pub fn push_image(&self, tag: &str, image: &TestImage) {
        for blob in image.list_blobs() {
            let response = self.send_request(
                &format!("POST /v2/{REPOSITORY_NAME}/blobs/uploads/"),
                "text/plain",
                b"",
            );
            let url = response.lines().find_map(|line| line.strip_prefix("Location: ")).unwrap();
            self.send_request(
                &format!("PUT {url}&digest={}", compute_digest(&blob)),
                "application/octet-stream",
                &blob,
            );
        }
        self.push_manifest(tag, MANIFEST_MEDIA_TYPE, &image.to_manifest_json());
    }

    pub fn push_manifest(&self, tag: &str, media_type: &str, json: &[u8]) {
        self.send_request(&format!("PUT /v2/{REPOSITORY_NAME}/manifests/{tag}"), media_type, json);
    }

    fn send_request(&self, request: &str, media_type: &str, body: &[u8]) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let mut response = String::new();
        let head = format!(
            "{request} HTTP/1.0\r\nHost: {}\r\nContent-Type: {media_type}\r\n\
             Content-Length: {}\r\n\r\n",
            self.address,
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.0 20"), "{request}: {response}");
        response
    }
}

impl Drop for RegistryServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Starts a server that issues a token to every client, and returns its address.
pub fn start_token_service() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n{\"token\": \"for-anyone\"}");
        }
    });
    address
}
