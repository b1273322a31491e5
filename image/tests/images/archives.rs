//! Each archive format, and cache invalidation for archives.

use std::fs::{self, File};

use crate::environment::{TestEnvironment, list_contents};
use crate::fixtures::{
    INDEX_MEDIA_TYPE, TestImage, TestLayer, build_docker_manifest, build_index, build_tar,
    compress_gzip, compress_zstd, compute_digest, make_blob_path, make_descriptor,
};
use crate::harness::list_tests;

list_tests! {
    ["fsck.erofs"]: [
        every_format_produces_the_same_drive,
        index_resolves_to_linux_amd64,
        archive_is_reread_only_after_a_change,
    ],
    []: [evicted_drive_is_rebuilt, concurrent_requests_share_one_build],
}

fn every_format_produces_the_same_drive(environment: &TestEnvironment) {
    let layers =
        [&["a=1"], &["a=2"], &["a=1"], &["b=3"]].map(|entries| TestLayer::from_specs(entries));
    let image = TestImage::new(layers.clone());
    let config = image.to_config_json();
    let id = compute_digest(&config);

    let mut docker_25_files = image.build_oci_layout();
    let paths = Vec::from_iter(image.layers.iter().map(|layer| make_blob_path(layer)));
    docker_25_files.extend([build_docker_manifest(&make_blob_path(&config), &paths)]);

    // The legacy format stores a repeated layer as a symlink.
    let config_name = format!("{}.json", id.trim_start_matches("sha256:"));
    let (manifest_name, json) = build_docker_manifest(
        &config_name,
        &[0, 1, 2, 3].map(|position| format!("{position}/layer.tar")),
    );
    let mut legacy_archive =
        TestLayer::from_specs(&["2/layer.tar->../0/layer.tar"]).with_file(&config_name, &config);
    for position in [0, 1, 3] {
        legacy_archive =
            legacy_archive.with_file(&format!("{position}/layer.tar"), &layers[position].to_tar());
    }
    let legacy_archive = legacy_archive.with_file(&manifest_name, &json).to_tar();

    let from_directory = environment.get_image(&format!(
        "archive:{}",
        environment.write_files("layout", &image.build_oci_layout()).display()
    ));
    assert_eq!(list_contents(&from_directory), ["a=1", "b=3"]);
    assert_eq!(from_directory.provenance().digest, Some(id));
    let variables =
        from_directory.environment().iter().map(|(name, value)| format!("{name}={value}"));
    assert_eq!(Vec::from_iter(variables), ["FLAGS=a=b", "PATH=/opt/bin"]);

    let compress_xz = |bytes: &[u8]| liblzma::encode_all(bytes, 1).unwrap();
    for archive in
        [build_tar(&image.build_oci_layout()), build_tar(&docker_25_files), legacy_archive]
    {
        for bytes in
            [compress_gzip(&archive), compress_zstd(&archive), compress_xz(&archive), archive]
        {
            let environment = TestEnvironment::new();
            assert_eq!(
                environment.get_image(&environment.write_archive(&bytes)).hash(),
                from_directory.hash()
            );
        }
    }
}

fn index_resolves_to_linux_amd64(environment: &TestEnvironment) {
    let arm = TestImage::from_specs(&["arm"]).with_architecture("arm64");
    let amd = TestImage::from_specs(&["amd"]);
    let platform_index = build_index([arm.make_index_entry(), amd.make_index_entry()]);
    let mut files = amd.build_oci_layout();
    files.insert(
        "index.json".into(),
        build_index([make_descriptor(INDEX_MEDIA_TYPE, &platform_index)]),
    );
    files.insert(make_blob_path(&platform_index), platform_index);
    assert_eq!(
        list_contents(&environment.get_image(&environment.write_archive(&build_tar(&files)))),
        ["amd="]
    );
}

fn archive_is_reread_only_after_a_change(environment: &TestEnvironment) {
    let build_uncompressed_archive = |text| {
        let mut image = TestImage::from_specs(&[text]);
        image.layers = vec![TestLayer::from_specs(&[text]).to_tar()];
        build_tar(&image.build_oci_layout())
    };
    let source = environment.write_archive(&build_uncompressed_archive("a=1"));
    assert_eq!(environment.get_image(&source).hash(), environment.get_cached_image(&source).hash());

    // The new archive has the same size and mtime, so only its ctime differs.
    let modified_time =
        fs::metadata(environment.make_path("image.tar")).unwrap().modified().unwrap();
    environment.write_archive(&build_uncompressed_archive("a=2"));
    File::open(environment.make_path("image.tar")).unwrap().set_modified(modified_time).unwrap();
    assert_eq!(list_contents(&environment.get_image(&source)), ["a=2"]);
}

fn evicted_drive_is_rebuilt(environment: &TestEnvironment) {
    let source = environment.write_layers([TestLayer::from_specs(&["a"])]);
    let drive = environment.get_image(&source).path();
    fs::remove_dir_all(drive.parent().unwrap()).unwrap();
    assert!(environment.get_image(&source).path().exists());
}

fn concurrent_requests_share_one_build(environment: &TestEnvironment) {
    let source = environment.write_layers([TestLayer::from_specs(&["a"])]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| environment.get_image(&source));
        }
    });
    let sequential_environment = TestEnvironment::new();
    sequential_environment.get_image(&source);
    assert_eq!(environment.step_count(), sequential_environment.step_count());
}
