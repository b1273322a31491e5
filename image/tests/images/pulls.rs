//! Pulls from a docker-registry process on loopback.

use std::process::Command;
use std::{env, fs};

use crate::environment::{GET_FLAG, TestEnvironment, list_contents, run_command};
use crate::fixtures::{
    FileMap, INDEX_MEDIA_TYPE, TestImage, TestLayer, build_index, compute_digest,
};
use crate::harness::list_tests;
use crate::registry_server::{RegistryServer, start_token_service};

list_tests! {
    ["apt-get", "fsck.erofs"]: [
        tag_is_cached_until_refreshed,
        pull_selects_linux_amd64,
    ],
    ["apt-get"]: [
        modified_registry_blob_is_rejected,
        anonymous_token_is_fetched,
        docker_credentials_are_used_and_bypass_the_proxy,
    ],
}

fn tag_is_cached_until_refreshed(environment: &TestEnvironment) {
    let server = RegistryServer::start(environment, "");
    let first_image =
        TestImage::new([&["a=1", "b"][..], &[".wh.b"], &["c"]].map(TestLayer::from_specs));
    let tag = server.make_source("v");
    let pinned_source = server.make_source(&compute_digest(&first_image.to_manifest_json()));
    let refresh = || alibi_image::refresh_image(&tag.parse().unwrap(), &environment.cache, &|_| ());
    environment.assert_error(&tag, "no such image");
    server.push_image("v", &first_image);
    let image = environment.get_image(&tag);
    assert_eq!(list_contents(&image), ["a=1", "c="]);
    assert_eq!(image.provenance().source, pinned_source);

    server.push_image("v", &TestImage::from_specs(&["a=2"]));
    assert_eq!(environment.get_cached_image(&tag).hash(), image.hash());
    assert_eq!(list_contents(&refresh().unwrap()), ["a=2"]);
    assert_eq!(environment.get_image(&pinned_source).path(), image.path());

    drop(server);
    assert!(refresh().is_err());
    assert_eq!(list_contents(&environment.get_cached_image(&tag)), ["a=2"]);
    environment.assert_error(&format!("{tag}2"), "refused");
}

fn pull_selects_linux_amd64(environment: &TestEnvironment) {
    let server = RegistryServer::start(environment, "");
    let arm = TestImage::from_specs(&["arm"]).with_architecture("arm64");
    let amd = TestImage::from_specs(&["amd"]);
    server.push_image("arm", &arm);
    server.push_image("amd", &amd);
    server.push_manifest(
        "both",
        INDEX_MEDIA_TYPE,
        &build_index([arm.make_index_entry(), amd.make_index_entry()]),
    );
    assert_eq!(list_contents(&environment.get_image(&server.make_source("both"))), ["amd="]);
    environment.assert_error(&server.make_source("arm"), "linux/arm64");
}

fn modified_registry_blob_is_rejected(environment: &TestEnvironment) {
    let server = RegistryServer::start(environment, "");
    let image = TestImage::new(
        [&["a"], &["b"], &["c=honest"]].map(|entries| TestLayer::from_specs(entries)),
    );
    server.push_image("v", &image);
    for (component, blob, original_text, replacement_text) in [
        ("layer 3", image.layers[2].clone(), "honest", "forged"),
        ("the config", image.to_config_json(), "/opt/bin", "/tmp/bin"),
        ("the manifest", image.to_manifest_json(), "layer.v1", "layer.v2"),
    ] {
        let digits = compute_digest(&blob).replace("sha256:", "");
        let blob_file =
            format!("registry/docker/registry/v2/blobs/sha256/{}/{digits}/data", &digits[..2]);
        fs::write(
            environment.make_path(&blob_file),
            String::from_utf8(blob).unwrap().replace(original_text, replacement_text),
        )
        .unwrap();
        let source = server.make_source(&compute_digest(&image.to_manifest_json()));
        environment.assert_error(&source, &format!("{component} does not match its digest"));
    }
}

fn anonymous_token_is_fetched(environment: &TestEnvironment) {
    RegistryServer::start(environment, "").push_image("v", &TestImage::from_specs(&["a"]));
    let realm = start_token_service();
    let extra_config = format!("auth: {{silly: {{realm: 'http://{realm}/token', service: test}}}}");
    environment.get_image(&RegistryServer::start(environment, &extra_config).make_source("v"));
}

fn docker_credentials_are_used_and_bypass_the_proxy(environment: &TestEnvironment) {
    // Both constants encode the user `me` with the password `open sesame`.
    const HTPASSWD: &str = "me:$2b$04$yuF.CV20.g/VJULVMaGA7e5BAFNRNjCK29CEMSb0SN5mqjac/1fHy";
    const ENCODED_CREDENTIALS: &str = "bWU6b3BlbiBzZXNhbWU=";
    RegistryServer::start(environment, "").push_image("v", &TestImage::from_specs(&["a"]));
    let htpasswd_path = environment.make_path("htpasswd_path");
    fs::write(&htpasswd_path, HTPASSWD).unwrap();
    let extra_config =
        format!("auth: {{htpasswd: {{realm: test, path: {}}}}}", htpasswd_path.display());
    let server = RegistryServer::start(environment, &extra_config);
    environment.assert_error(&server.make_source("v"), "denied access");

    let docker_config =
        serde_json::json!({"auths": {&server.address: {"auth": ENCODED_CREDENTIALS}}}).to_string();
    run_command(
        Command::new(env::current_exe().unwrap())
            .args([GET_FLAG, &server.make_source("v")])
            .arg(environment.cache.root())
            .env(
                "DOCKER_CONFIG",
                environment.write_files(
                    "docker",
                    &FileMap::from([("config.json".into(), docker_config.into())]),
                ),
            )
            // The token service is not a proxy, so the pull fails if the client uses it as one.
            .env("http_proxy", format!("http://{}", start_token_service())),
    );
}
