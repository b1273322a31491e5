//! Corrupt and malicious archives.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tar::EntryType;

use crate::environment::TestEnvironment;
use crate::fixtures::{
    FileMap, MANIFEST_MEDIA_TYPE, TestImage, TestLayer, build_index, build_tar, compress_zstd,
    make_blob_path, make_descriptor, make_header,
};
use crate::harness::list_tests;

list_tests! {
    []: [
        entry_with_an_invalid_path_is_rejected,
        each_digest_is_verified,
        wrong_platform_or_image_count_is_rejected,
        layout_cannot_reference_files_outside_its_directory,
        truncated_archive_is_rejected,
        decompression_bombs_are_rejected_before_decompression,
    ],
}

fn entry_with_an_invalid_path_is_rejected(environment: &TestEnvironment) {
    let long_name = "n".repeat(256);
    let long_path = "n/".repeat(2100);
    let deep_link = format!("a->{}", "n/".repeat(1500));
    let deep_path = format!("a/{}", "n/".repeat(1500));
    let cases: [(&[&str], _); 14] = [
        (&["../x"], "`../x` is outside the image root"),
        (&["a/../../\x1b[2J"], r"`a/../../\u{1b}[2J` is outside the image root"),
        (&["/../x"], "is outside the image root"),
        (&["a=>../x"], "hard link to a path outside"),
        (&["a=>/etc/passwd"], "hard link whose target is not a file"),
        (&["d/", "a=>d"], "hard link whose target is not a file"),
        (&["a->b", "b->a", "a/x"], "symlink loop"),
        (&["a", "a/x"], "not a directory"),
        (&[".->x"], "would replace the image root"),
        (&["a/.wh..."], "whiteout with an invalid file name"),
        (&["a\0b"], "NUL byte"),
        (&[&long_name], "over 255"),
        (&[&long_path], "over 4095"),
        (&[&deep_link, &deep_path], "over 4095"),
    ];
    for (entries, expected_text) in cases {
        environment.assert_error(
            &environment.write_layers([TestLayer::from_specs(entries)]),
            expected_text,
        );
    }
    environment.assert_error(
        &environment.write_archive(&TestLayer::from_specs(&["../index.json"]).to_tar()),
        "is outside the image root",
    );
    assert!(environment.cache.list_entries().is_empty());
}

fn each_digest_is_verified(environment: &TestEnvironment) {
    let image = TestImage::from_specs(&["a=1"]);
    let other_image = TestImage::from_specs(&["a=2"]);
    // The last case has the same uncompressed tar, so only the blob's digest detects the change.
    for (component, original_blob, replacement_blob) in [
        ("the manifest", image.to_manifest_json(), other_image.to_manifest_json()),
        ("the config", image.to_config_json(), other_image.to_config_json()),
        (
            "layer 1",
            image.layers[0].clone(),
            compress_zstd(&TestLayer::from_specs(&["a=1"]).to_tar()),
        ),
    ] {
        let mut files = image.build_oci_layout();
        files.insert(make_blob_path(&original_blob), replacement_blob);
        environment.assert_error(
            &environment.write_archive(&build_tar(&files)),
            &format!("{component} does not match its digest"),
        );
    }
    // If this were accepted, it would be cached under the config digest of `image`.
    let mismatched_image = TestImage { config: image.config, layers: other_image.layers };
    environment.assert_error(
        &environment.write_archive(&build_tar(&mismatched_image.build_oci_layout())),
        "layer 1 does not match",
    );
}

fn wrong_platform_or_image_count_is_rejected(environment: &TestEnvironment) {
    let arm = TestImage::from_specs(&[]).with_architecture("arm64");
    let amd = TestImage::from_specs(&[]);
    let write_index_archive = |index| {
        environment.write_archive(&build_tar(&FileMap::from([("index.json".into(), index)])))
    };
    environment.assert_error(
        &environment.write_archive(&build_tar(&arm.build_oci_layout())),
        "platform is linux/arm64",
    );
    environment.assert_error(
        &write_index_archive(build_index([arm.make_index_entry()])),
        "platform is linux/arm64",
    );
    environment.assert_error(
        &write_index_archive(build_index(
            [arm, amd].map(|image| make_descriptor(MANIFEST_MEDIA_TYPE, &image.to_manifest_json())),
        )),
        "2 images",
    );
    let tagged_entries = ["one", "two"].map(|tag| {
        let mut index_entry = TestImage::from_specs(&[tag]).make_index_entry();
        index_entry["annotations"] = json!({"org.opencontainers.image.ref.name": tag});
        index_entry
    });
    environment.assert_error(&write_index_archive(build_index(tagged_entries)), "2 images");
    environment.assert_error(
        &write_index_archive(build_index([json!({"digest": "sha256:../x", "size": 1})])),
        "not a SHA-256",
    );
    environment.assert_error(
        &environment.write_archive(&TestLayer::from_specs(&["bin/sh"]).to_tar()),
        "neither manifest.json nor",
    );
    environment.assert_error(&environment.write_archive(&[0x1b; 2000]), "cannot read the archive");
    environment.assert_error(
        &format!("archive:{}", environment.make_path("absent").display()),
        "cannot find",
    );
}

fn layout_cannot_reference_files_outside_its_directory(environment: &TestEnvironment) {
    let directory =
        environment.write_files("layout", &TestImage::from_specs(&["a"]).build_oci_layout());
    fs::rename(directory.join("blobs"), environment.make_path("blobs")).unwrap();
    symlink(environment.make_path("blobs"), directory.join("blobs")).unwrap();
    environment.assert_error(&format!("archive:{}", directory.display()), "no such file");
}

fn truncated_archive_is_rejected(environment: &TestEnvironment) {
    let archive = compress_zstd(&build_tar(&TestImage::from_specs(&["a"]).build_oci_layout()));
    for length in (0..archive.len()).step_by(53) {
        environment.assert_error(&environment.write_archive(&archive[..length]), "cannot read");
    }
}

/// The first two layers have no content, so the declared size alone must cause the error.
fn decompression_bombs_are_rejected_before_decompression(environment: &TestEnvironment) {
    let make_layer_with_declared_size =
        |size| TestLayer::default().with_entry(make_header(EntryType::Regular, size), "a", "", b"");
    environment.assert_error(
        &environment.write_layers([make_layer_with_declared_size(1 << 40)]),
        "32 GiB",
    );
    environment.assert_error(
        &environment.write_layers([make_layer_with_declared_size(2 << 30)]),
        "100 times its compressed size",
    );
    environment.assert_error(
        &environment.write_layers([TestLayer::from_specs(&["n".repeat(5 << 20)])]),
        "4 MiB",
    );
    let index = FileMap::from([("index.json".into(), vec![b' '; 5 << 20])]);
    environment.assert_error(&environment.write_archive(&build_tar(&index)), "4 MiB");

    let deep_paths = (0..2000).map(|number| format!("{number}/{}", "n/".repeat(2000)));
    environment.assert_error(
        &environment.write_layers([TestLayer::from_specs(&Vec::from_iter(deep_paths))]),
        "1 GiB of paths",
    );
}
