//! Images from a directory and from packages.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use crate::environment::{TestEnvironment, dump_inode_fields, extract_image, list_contents};
use crate::fixtures::FileMap;
use crate::harness::list_tests;

list_tests! {
    ["fsck.erofs"]: [directory_is_recopied_only_after_a_change],
    ["fsck.erofs", "mmdebstrap"]: [debian_packages_build_an_image],
    ["mmdebstrap"]: [error_names_an_unknown_package],
}

fn directory_is_recopied_only_after_a_change(environment: &TestEnvironment) {
    let root = environment.write_files("root", &FileMap::from([("d/a".into(), "1".into())]));
    fs::hard_link(root.join("d/a"), root.join("b")).unwrap();
    symlink(environment.make_path(""), root.join("out")).unwrap();
    UnixListener::bind(root.join("socket")).unwrap();
    let source = format!("dir:{}", root.display());
    let link = format!("out->{}", environment.make_path("").display());

    let image = environment.get_image(&source);
    assert_eq!(list_contents(&image), ["b=1", "d/", "d/a=1", &link]);
    assert_eq!(dump_inode_fields(&image, "/b", &["Uid", "Gid", "Links"]), "0 0 2");
    assert!(image.environment()["PATH"].contains("/usr/bin"));
    assert_eq!(environment.get_cached_image(&source).hash(), image.hash());
    drop(image);

    fs::write(root.join("d/a"), "2").unwrap();
    assert_eq!(list_contents(&environment.get_image(&source)), ["b=2", "d/", "d/a=2", &link]);
    assert_eq!(environment.cache.list_entries().len(), 1);
    environment.assert_error(&format!("{source}/b"), "not a directory");
}

fn debian_packages_build_an_image(environment: &TestEnvironment) {
    let image = environment.get_image("debian:hello");
    let root = extract_image(&image);
    let has_path = |path| root.path().join(path).exists();
    assert!(has_path("usr/bin/hello") && has_path("etc/passwd") && !has_path("etc/hostname"));
    assert_eq!(
        fs::read_dir(root.path().join("etc/apt/sources.list.d")).into_iter().flatten().count(),
        0
    );
    assert_eq!(dump_inode_fields(&image, "/etc/passwd", &["Uid", "Gid"]), "0 0");
    assert_eq!(environment.get_cached_image("debian:hello").hash(), image.hash());
}

fn error_names_an_unknown_package(environment: &TestEnvironment) {
    environment.assert_error("debian:alibi-absent", "alibi-absent");
}
