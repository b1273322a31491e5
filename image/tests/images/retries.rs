//! Pulls from a mock registry on loopback, whose responses a test can replace.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::environment::{GET_FLAG, TestEnvironment};
use crate::fixtures::{FileMap, TestImage, TestLayer, compute_digest};
use crate::harness::list_tests;

list_tests! {
    []: [
        throttled_failed_and_interrupted_requests_are_retried,
        complete_layers_are_kept_after_a_failed_pull,
        credential_helpers_supply_passwords_and_identity_tokens,
    ],
}

struct MockRegistry {
    source: String,
    /// The head and body of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

fn build_response(status_and_headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status_and_headers}\r\nConnection: close\r\n");
    [format!("{head}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

impl MockRegistry {
    /// `build_override` gets the server's address, the request, and the number of earlier requests
    /// with its path.
    fn start(
        image: &TestImage,
        build_override: impl Fn(&str, &str, usize) -> Option<Vec<u8>> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let registry = Self { source: format!("{address}/app:v"), requests: Arc::default() };
        let requests = registry.requests.clone();
        let manifest = image.to_manifest_json();
        let blobs = Vec::from_iter(image.list_blobs());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                let path = request.split(' ').nth(1).unwrap();
                let mut requests = requests.lock().unwrap();
                let attempt_index = requests.iter().filter(|other| other.contains(path)).count();
                requests.push(request.clone());
                let blob = blobs.iter().find(|blob| path.ends_with(&compute_digest(blob)));
                let response = build_override(&address, &request, attempt_index)
                    .unwrap_or_else(|| build_response("200 OK", blob.unwrap_or(&manifest)));
                stream.write_all(&response).unwrap();
            }
        });
        registry
    }

    fn count_requests(&self, text: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.contains(text)).count()
    }
}

fn read_request(stream: impl Read) -> String {
    let mut reader = BufReader::new(stream);
    let mut request = String::new();
    while reader.read_line(&mut request).unwrap() > 2 {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_string(&mut request).unwrap();
    request
}

fn build_image() -> TestImage {
    TestImage::new([&["a=1"], &["b=2"]].map(|entries| TestLayer::from_specs(entries)))
}

fn throttled_failed_and_interrupted_requests_are_retried(environment: &TestEnvironment) {
    let image = build_image();
    let layers = image.layers.clone();
    let registry = MockRegistry::start(&image, move |_, request, attempt_index| {
        let layer_index = layers.iter().position(|layer| request.contains(&compute_digest(layer)));
        Some(match (layer_index, attempt_index) {
            (None, 0) if request.contains("/manifests/") => {
                build_response("429 Too Many Requests\r\nRetry-After: 2", b"")
            }
            (None, 0) => build_response("502 Bad Gateway", b""),
            (None, 1) if request.contains("/blobs/") => Vec::new(),
            (Some(index), 0) => {
                let response = build_response("200 OK", &layers[index]);
                response[..response.len() - layers[index].len() + 100].to_vec()
            }
            // The second layer's range is ignored.
            (Some(0), 1) => {
                let length = layers[0].len();
                let range = format!("Content-Range: bytes 100-{}/{length}", length - 1);
                build_response(&format!("206 Partial Content\r\n{range}"), &layers[0][100..])
            }
            _ => return None,
        })
    });
    let start_time = Instant::now();
    environment.get_image(&registry.source);
    assert!(start_time.elapsed() > Duration::from_secs(2));
    assert_eq!(registry.count_requests("range: bytes=100-"), 2);
    assert_eq!(registry.count_requests("GET"), 9);
}

fn complete_layers_are_kept_after_a_failed_pull(environment: &TestEnvironment) {
    let image = build_image();
    let last_digest = compute_digest(&image.layers[1]);
    let registry = MockRegistry::start(&image, move |_, request, attempt_index| {
        (request.contains(&last_digest) && attempt_index == 0)
            .then(|| build_response("429 Too Many Requests\r\nRetry-After: 21600", b"pull limit"))
    });
    environment.assert_error(&registry.source, "429 Too Many Requests pull limit");
    environment.get_image(&registry.source);
    assert_eq!(registry.count_requests(&compute_digest(&image.layers[0])), 1);
}

fn credential_helpers_supply_passwords_and_identity_tokens(environment: &TestEnvironment) {
    let registry = MockRegistry::start(&build_image(), |address, request, _| {
        let has_login =
            ["Basic bWU6ZHVtbXk=", "refresh_token=dummy"].map(|text| request.contains(text));
        if has_login.contains(&true) && request.contains(" /token") {
            return Some(build_response("200 OK", br#"{"access_token": "granted"}"#));
        }
        let challenge = format!("WWW-Authenticate: Bearer realm=\"http://{address}/token\"");
        (!request.contains("Bearer granted"))
            .then(|| build_response(&format!("401 Unauthorized\r\n{challenge}"), b""))
    });
    let (address, _) = registry.source.split_once('/').unwrap();
    let directory =
        environment.write_files("docker", &FileMap::from([("config.json".into(), Vec::new())]));
    for (helper, user) in [("password", "me"), ("token", "<token>")] {
        let path = directory.join(format!("docker-credential-{helper}"));
        let login = format!(r#"{{"Username": "{user}", "Secret": "dummy"}}"#);
        let condition = format!("read -r server; [ \"$1 $server\" = 'get {address}' ]");
        fs::write(&path, format!("#!/bin/sh\n{condition} && echo '{login}'\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let configs = [
        (serde_json::json!({"credsStore": "password"}), true),
        (serde_json::json!({"credsStore": "missing", "credHelpers": {address: "token"}}), true),
        (serde_json::json!({"credsStore": "missing"}), false),
    ];
    for (index, (config, is_success)) in configs.into_iter().enumerate() {
        fs::write(directory.join("config.json"), config.to_string()).unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([GET_FLAG, &registry.source]).arg(environment.make_path(&index.to_string()));
        let output =
            command.env("DOCKER_CONFIG", &directory).env("PATH", &directory).output().unwrap();
        assert_eq!(output.status.success(), is_success, "{output:?}");
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(text.contains("docker-credential-missing"), !is_success, "{text}");
    }
    assert_eq!(registry.count_requests("POST /token"), 1);
}
