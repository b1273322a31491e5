//! The rules of layer.md in the OCI image specification, and the entries that every drive requires.

use std::fs;

use tar::EntryType;

use crate::environment::{
    TestEnvironment, dump_inode_fields, extract_image, list_contents, read_mode,
};
use crate::fixtures::{FileMap, TestLayer, make_header};
use crate::harness::list_tests;

list_tests! {
    ["fsck.erofs"]: [
        whiteout_applies_only_to_lower_layers,
        opaque_whiteout_clears_its_directory_at_any_position,
        replacing_a_symlink_with_a_directory_preserves_the_target,
        files_and_directories_replace_each_other,
        symlinks_resolve_inside_the_image,
        hard_link_shares_its_inode_and_outlives_its_target,
        owners_are_preserved_and_devices_and_set_id_bits_are_removed,
        required_entries_override_image_entries,
        long_names_and_boundary_file_sizes_round_trip,
    ],
}

#[track_caller]
fn assert_merged_contents(environment: &TestEnvironment, layers: &[&[&str]], expected: &[&str]) {
    let source =
        environment.write_layers(layers.iter().map(|entries| TestLayer::from_specs(entries)));
    assert_eq!(list_contents(&environment.get_image(&source)), expected);
}

fn whiteout_applies_only_to_lower_layers(environment: &TestEnvironment) {
    let lower_layer = ["one", "a/two", "b/x", "c/three", "again=old"];
    let upper_layer = [".wh.one", "a/.wh.two", ".wh.b", "again=new", ".wh.again", ".wh.absent"];
    assert_merged_contents(
        environment,
        &[&lower_layer, &upper_layer],
        &["a/", "again=new", "c/", "c/three="],
    );
}

fn opaque_whiteout_clears_its_directory_at_any_position(environment: &TestEnvironment) {
    let expected = ["a/", "a/b/", "a/b/new="];
    assert_merged_contents(
        environment,
        &[&["a/b/old", "a/c"], &["a/", "a/.wh..wh..opq", "a/b/", "a/b/new"]],
        &expected,
    );
    assert_merged_contents(
        environment,
        &[&["a/b/old", "a/c"], &["a/", "a/b/", "a/b/new", "a/.wh..wh..opq"]],
        &expected,
    );
}

fn replacing_a_symlink_with_a_directory_preserves_the_target(environment: &TestEnvironment) {
    let layers: [&[_]; 2] = [&["a->b", "b/kept"], &["a/", "a/.wh..wh..opq", "a/new"]];
    assert_merged_contents(environment, &layers, &["a/", "a/new=", "b/", "b/kept="]);
}

fn files_and_directories_replace_each_other(environment: &TestEnvironment) {
    let layers: [&[_]; 3] =
        [&["a/x", "b=1", "c/x", "d->c/x"], &["a=2", "b/", "c/", "d=3"], &["a/"]];
    assert_merged_contents(environment, &layers, &["a/", "b/", "c/", "c/x=", "d=3"]);
}

fn symlinks_resolve_inside_the_image(environment: &TestEnvironment) {
    let lower_layer = ["lib->usr/lib", "usr/lib/old", "up->../../..", "usr/root->/"];
    let upper_layer =
        ["lib/new", "lib/.wh.old", "up/climbed", "usr/root/rooted", "/absolute", "x/../y"];
    let expected = "absolute= climbed= lib->usr/lib rooted= up->../../.. usr/ usr/lib/ \
                    usr/lib/new= usr/root->/ y=";
    assert_merged_contents(
        environment,
        &[&lower_layer, &upper_layer],
        &Vec::from_iter(expected.split(' ')),
    );

    let host_directory = environment.make_path("outside");
    fs::create_dir(&host_directory).unwrap();
    let source = environment.write_layers([TestLayer::from_specs(&[
        &format!("out->{}", host_directory.display()),
        "out/x=1",
    ])]);
    let root = extract_image(&environment.get_image(&source));
    assert!(root.path().join(host_directory.strip_prefix("/").unwrap()).join("x").exists());
    assert_eq!(fs::read_dir(host_directory).unwrap().count(), 0);
}

fn hard_link_shares_its_inode_and_outlives_its_target(environment: &TestEnvironment) {
    let layers =
        [TestLayer::from_specs(&["z=old", "b=>./z"]), TestLayer::from_specs(&["d/a=>b", "z=new"])];
    let image = environment.get_image(&environment.write_layers(layers));
    assert_eq!(list_contents(&image), ["b=old", "d/", "d/a=old", "z=new"]);
    assert_eq!(
        dump_inode_fields(&image, "/b", &["NID"]),
        dump_inode_fields(&image, "/d/a", &["NID"])
    );
    let link_counts =
        ["/b", "/z", "/d", "/var"].map(|path| dump_inode_fields(&image, path, &["Links"]));
    assert_eq!(link_counts, ["2", "1", "2", "3"]);
}

fn owners_are_preserved_and_devices_and_set_id_bits_are_removed(environment: &TestEnvironment) {
    let make_owned_header = |kind| {
        let mut header = make_header(kind, 0);
        header.set_mode(0o6750);
        header.set_uid(70_000);
        header.set_gid(42);
        header
    };
    let upper_layer = TestLayer::default()
        .with_entry(make_owned_header(EntryType::Regular), "su", "", b"")
        .with_entry(make_owned_header(EntryType::Directory), "d", "", b"")
        .with_entry(make_owned_header(EntryType::Char), "null", "", b"")
        .with_entry(make_owned_header(EntryType::Link), "null2", "null", b"")
        .with_entry(make_owned_header(EntryType::Fifo), "pipe", "", b"");
    let image = environment.get_image(
        &environment.write_layers([TestLayer::from_specs(&["null=hidden", "d/x"]), upper_layer]),
    );
    assert_eq!(list_contents(&image), ["d/", "d/x=", "su="]);
    for path in ["su", "d"] {
        assert_eq!(dump_inode_fields(&image, &format!("/{path}"), &["Uid", "Gid"]), "70000 42");
        assert_eq!(read_mode(&image, path), 0o750);
    }
}

fn required_entries_override_image_entries(environment: &TestEnvironment) {
    let layer = TestLayer::from_specs(&[
        "etc/hosts=theirs",
        "etc/resolv.conf->/run/x",
        "tmp/",
        "proc->etc",
    ]);
    let image = environment.get_image(&environment.write_layers([layer]));
    let root = extract_image(&image);
    let read_text = |path| fs::read_to_string(root.path().join(path)).unwrap();
    assert!(
        read_text("etc/hosts").contains("localhost")
            && read_text("etc/resolv.conf").contains("198.18")
    );
    assert!(!root.path().join("proc").is_symlink());
    assert_eq!(["tmp", "var/tmp"].map(|path| read_mode(&image, path)), [0o1777; 2]);
}

fn long_names_and_boundary_file_sizes_round_trip(environment: &TestEnvironment) {
    let long_path = vec!["n".repeat(255); 12].join("/");
    let boundary_sizes = [4031, 4032, 4033, 4096, 4097, 256 << 10, (256 << 10) + 1, 3_000_001];
    let sizes = (0..1500).map(|number| number * 7).chain(boundary_sizes);
    let make_content =
        |size: usize| Vec::from_iter((0..size).map(|offset| ((offset + size) % 251) as u8));
    let files: FileMap = sizes.map(|size| (format!("f/{size}"), make_content(size))).collect();

    // The tar crate writes a long name in the GNU format, and `TestLayer` in the pax format.
    let mut gnu_builder = tar::Builder::new(Vec::new());
    gnu_builder
        .append_data(&mut make_header(EntryType::Regular, 3), &long_path, &b"far"[..])
        .unwrap();
    let file_layer = files
        .iter()
        .fold(TestLayer::default(), |layer, (path, bytes)| layer.with_file(path, bytes));
    let layers = [
        TestLayer(gnu_builder.into_inner().unwrap()),
        file_layer,
        TestLayer::from_specs(&[format!("link->{long_path}")]),
    ];
    let from_layers = extract_image(&environment.get_image(&environment.write_layers(layers)));
    assert_eq!(fs::read(from_layers.path().join("link")).unwrap(), b"far");

    let from_directory = extract_image(
        &environment
            .get_image(&format!("dir:{}", environment.write_files("root", &files).display())),
    );
    for (path, bytes) in &files {
        for root in [&from_layers, &from_directory] {
            assert!(fs::read(root.path().join(path)).unwrap() == *bytes, "{path}");
        }
    }
}
