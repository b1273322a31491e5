//! Reads settings files as users write them, and checks the configuration that a sandbox gets.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;

use alibi_policy::{Policy, format_mirror_tables};
use alibi_registries::{
    ClientSettings, HostEnvironment, SandboxDescription, build_client_settings,
};
use alibi_schemas::manifest::Registry;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;

const OS_RELEASE: &str = "ID=debian\nVERSION_CODENAME=trixie\n";
const SECRET: &str = "dummy/secret";

/// `files` are relative to the root, which contains `home` and `project`.
fn create_host(files: &[(&str, &[u8])], variables: &[(&str, &str)]) -> (TempDir, HostEnvironment) {
    let root = tempfile::tempdir().unwrap();
    for (path, content) in [("etc/os-release", OS_RELEASE.as_bytes())].iter().chain(files) {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let mut variables: BTreeMap<_, _> =
        variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    variables.insert("HOME".into(), root.path().join("home").display().to_string());
    let (root_directory, project_directory) = (root.path().into(), root.path().join("project"));
    (root, HostEnvironment { variables, root_directory, project_directory })
}

fn configure_sandbox(host: &HostEnvironment, registry: Registry) -> ClientSettings {
    let tables = format_mirror_tables(&host.list_mirrors(registry).unwrap());
    let text = format!("version = 1\nregistries = ['{registry}']\n{tables}");
    assert!(!text.contains("secret"), "{text}");
    let policy = Policy::parse("alibi.toml", text.as_bytes()).unwrap();
    let credentials = policy.manifest().credentials.values();
    let variables =
        credentials.map(|config| (config.env.clone().unwrap(), "PLACEHOLDER".into())).collect();
    build_client_settings(
        &policy,
        &SandboxDescription { variables: &variables, os_release: OS_RELEASE },
    )
}

/// A registry, its settings file, that file's text, and text in the sandbox's configuration.
const PRIVATE_MIRRORS: [(Registry, &str, &str, &str); 8] = [
    (
        Registry::Pypi,
        "home/.config/pip/pip.conf",
        "; comment\n[global]\nindex_url = https://ann:dummy%2Fsecret@m.test/repo/\n",
        "https://ann:PLACEHOLDER@m.test/repo/",
    ),
    (
        Registry::Pypi,
        "home/.config/uv/uv.toml",
        "[[index]]\nurl = 'https://dummy%2Fsecret@m.test/repo/'\ndefault = true\n",
        "https://PLACEHOLDER@m.test/repo/",
    ),
    (
        Registry::Npm,
        "home/.npmrc",
        "@corp:registry=https://m.test/repo/ ; comment\n//m.test/:_authToken=${TOKEN}\n",
        "@corp:registry=https://m.test/repo/\n//m.test/repo/:_authToken=PLACEHOLDER\n",
    ),
    (
        Registry::Crates,
        "home/.cargo/config.toml",
        "[source.crates-io]\nreplace-with = 'corp'\n[registries.corp]\nindex = 'sparse+https://m.test/repo/'\ntoken = 'dummy/secret'\n",
        "[registries.\"alibi-mirror\"]\nindex = \"sparse+https://m.test/repo/\"\ncredential-provider",
    ),
    (
        Registry::Go,
        "home/.config/go/env",
        "GOPROXY=https://ann:dummy%2Fsecret@m.test/repo/,direct\n",
        "https://ann:PLACEHOLDER@m.test/repo/",
    ),
    (
        Registry::Maven,
        "home/.m2/settings.xml",
        "<settings xmlns='urn:x'><!-- comment -->\n<servers><server><id>c</id><username>ann</username><password>${env.TOKEN}</password></server></servers>\n<mirrors><mirror><id>c</id><mirrorOf>external:*</mirrorOf><url>https://m.test/repo/</url></mirror></mirrors></settings>",
        "<username>ann</username><password>PLACEHOLDER</password>",
    ),
    (
        Registry::Debian,
        "etc/apt/sources.list",
        "deb [signed-by=/etc/other.gpg] https://other.test/ trixie main\ndeb https://ann:dummy%2Fsecret@m.test/repo/ trixie main # comment\n",
        "machine https://m.test/repo/ login ann password PLACEHOLDER",
    ),
    (
        Registry::Conda,
        "home/.condarc",
        "channel_alias: \"https://ann:dummy%2Fsecret@m.test/repo/\"  # comment\n",
        "https://ann:PLACEHOLDER@m.test/repo/conda-forge",
    ),
];

#[test]
fn private_mirror_is_configured_with_a_placeholder_in_each_encoding() {
    for (registry, path, text, expected_text) in PRIVATE_MIRRORS {
        let windows_text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16_bytes: Vec<_> = windows_text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for content in [text.as_bytes(), windows_text.as_bytes(), &utf16_bytes] {
            let (_root, host) = create_host(&[(path, content)], &[("TOKEN", SECRET)]);
            let mirrors = host.list_mirrors(registry).unwrap();
            let mirror = mirrors.first().unwrap_or_else(|| panic!("{path} has no mirror"));
            assert_eq!(host.read_mirror_secret(registry, &mirror.url).unwrap(), SECRET);
            assert!(host.read_mirror_secret(registry, "https://m.test/other/").is_err());
            let settings = configure_sandbox(&host, registry);
            let values: Vec<_> =
                settings.variables.values().chain(settings.files.values()).collect();
            assert!(values.iter().any(|value| value.contains(expected_text)), "{settings:?}");
            assert!(values.iter().all(|value| !value.contains("secret")), "{settings:?}");
        }
    }
}

#[test]
fn public_registry_is_not_a_mirror_and_gets_no_login() {
    let files: [(&str, &[u8]); 2] = [
        ("home/.npmrc", b"//registry.npmjs.org/:_authToken=dummy/secret\n"),
        (
            "etc/apt/sources.list.d/debian.sources",
            b"Types: deb\nURIs: http://deb.debian.org/debian\nSuites: trixie\nComponents: main\n",
        ),
    ];
    let variables = [
        ("GOPROXY", "https://proxy.golang.org,direct"),
        ("PIP_INDEX_URL", "https://pypi.org/simple/"),
    ];
    let (_root, host) = create_host(&files, &variables);
    for registry in Registry::ALL {
        assert_eq!(host.list_mirrors(*registry).unwrap(), []);
    }
    let sources = &configure_sandbox(&host, Registry::Debian).files["/etc/apt/sources.list"];
    assert!(sources.starts_with("deb http://deb.debian.org/debian trixie main\n"), "{sources}");
}

#[test]
fn variable_overrides_files_and_netrc_supplies_the_login() {
    let files: [(&str, &[u8]); 2] = [
        ("etc/pip.conf", b"[global]\nindex-url = https://old.test/\nextra-index-url =\n  https://a.test/\n  https://b.test/\n"),
        ("home/.netrc", b"machine localhost\n login ann\n password dummy/secret\ndefault login x password other-secret\n"),
    ];
    let (_root, host) = create_host(&files, &[("PIP_INDEX_URL", "http://localhost:3141/simple")]);
    let variables = configure_sandbox(&host, Registry::Pypi).variables;
    assert_eq!(
        variables["PIP_INDEX_URL"],
        "http://ann:PLACEHOLDER@host-localhost.alibi.internal:3141/simple"
    );
    assert_eq!(variables["PIP_EXTRA_INDEX_URL"], "https://a.test/ https://b.test/");
    assert_eq!(variables["PIP_TRUSTED_HOST"], "host-localhost.alibi.internal");
}

#[test]
fn project_file_cannot_select_a_host_variable_as_a_login() {
    let npmrc = b"registry=https://p.test/\n//p.test/:_authToken=${TOKEN}\n@a:registry=https://q.test/${TOKEN}\n";
    let (_root, host) = create_host(&[("project/.npmrc", npmrc)], &[("TOKEN", SECRET)]);
    let mirrors = host.list_mirrors(Registry::Npm).unwrap();
    assert_eq!(
        Vec::from_iter(mirrors.iter().map(|item| (&*item.url, item.login))),
        [("https://p.test/", None)]
    );
}

#[test]
fn unusable_mirror_is_an_error_that_names_its_setting_without_its_content() {
    let cases: [(Registry, &str, &[u8], &str); 3] = [
        (Registry::Npm, "home/.npmrc", b"registry=secret", "~/.npmrc"),
        (Registry::Crates, "home/.cargo/credentials.toml", b"\ntoken = secret", "line 2"),
        (
            Registry::Crates,
            "home/.cargo/config.toml",
            b"source.crates-io.replace-with = 'm'\nsource.m.registry = 'https://m.test/index.git'",
            "sparse+",
        ),
    ];
    for (registry, path, content, expected_text) in cases {
        let (_root, host) = create_host(&[(path, content)], &[]);
        let message = host.list_mirrors(registry).unwrap_err().to_string();
        assert!(message.contains(expected_text) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn corrupted_settings_never_put_the_login_in_a_url() {
    let config = Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let strategy = (0..PRIVATE_MIRRORS.len(), 0..300_usize, "[ =:\\[\\]<>'\"\n$\\{é]{1,3}");
    let result = TestRunner::new(config).run(&strategy, |(index, offset, insertion)| {
        let (registry, path, text, _) = PRIVATE_MIRRORS[index];
        let mut text = text.to_owned();
        text.insert_str(offset % text.len(), &insertion);
        let (_root, host) = create_host(&[(path, text.as_bytes())], &[]);
        for mirror in host.list_mirrors(registry).unwrap_or_default() {
            assert!(!mirror.url.contains("secret@"), "{mirror:?}");
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn project_cannot_select_an_unrelated_login() {
    let (_root, host) = create_host(
        &[
            ("home/.netrc", b"machine api.test login ann password dummy/secret\n"),
            ("home/.npmrc", b"//registry.npmjs.org/:_authToken=dummy/secret\n"),
            ("project/requirements.txt", b"--extra-index-url https://api.test/simple\n"),
            ("project/.npmrc", b"@corp:registry=https://registry.npmjs.org/\n"),
        ],
        &[],
    );
    for registry in [Registry::Pypi, Registry::Npm] {
        let mirrors = host.list_mirrors(registry).unwrap();
        assert!(matches!(&mirrors[..], [mirror] if mirror.login.is_none()), "{mirrors:?}");
    }
}

#[test]
fn token_in_a_mirror_url_is_never_listed() {
    for url in ["https://m.test/t/dummy/simple", "https://m.test/dummy0dummy0dummy0dummy0/simple"] {
        let (_root, host) = create_host(&[], &[("PIP_INDEX_URL", url)]);
        let error = host.list_mirrors(Registry::Pypi).unwrap_err().to_string();
        assert!(error.contains("token") && !error.contains("dummy"), "{error}");
    }
    let (_root, host) =
        create_host(&[], &[("PIP_INDEX_URL", "https://dummy:x-oauth-basic@m.test/")]);
    assert_eq!(host.list_mirrors(Registry::Pypi).unwrap()[0].username, None);
}
