//! Names for sources, and the file that stores them.

use std::{env, fs, thread};

use alibi_image::{Error, ImageNames, ImageSource};

use crate::environment::TestEnvironment;
use crate::harness::list_tests;

list_tests! {
    []: [
        names_are_added_replaced_and_removed,
        unknown_name_is_not_pulled_from_a_registry,
        format_1_is_read_and_newer_or_corrupt_files_are_rejected,
        concurrent_writers_lose_no_updates,
    ],
}

fn names_are_added_replaced_and_removed(environment: &TestEnvironment) {
    let names = ImageNames::new(environment.make_path("store"));
    names.add("py", &ImageSource::Base).unwrap();
    names.add("py", &"dir:root".parse().unwrap()).unwrap();
    assert_eq!(
        names.resolve("py").unwrap(),
        ImageSource::Directory(env::current_dir().unwrap().join("root"))
    );
    assert_eq!(names.resolve("base").unwrap(), ImageSource::Base);
    for name in ["base", "a:b", "a/b", "-a", ""] {
        assert!(
            matches!(names.add(name, &ImageSource::Base), Err(Error::InvalidName(_))),
            "{name}"
        );
    }
    names.remove("py").unwrap();
    assert!(names.list().unwrap().is_empty());
    assert!(matches!(names.remove("py"), Err(Error::UnknownName(_))));
}

fn unknown_name_is_not_pulled_from_a_registry(environment: &TestEnvironment) {
    let message =
        ImageNames::new(environment.make_path("store")).resolve("python").unwrap_err().to_string();
    assert!(message.contains("alibi image add python") && message.contains("python:latest"));
}

fn format_1_is_read_and_newer_or_corrupt_files_are_rejected(environment: &TestEnvironment) {
    let names = ImageNames::new(environment.make_path(""));
    let file = environment.make_path("images.json");
    fs::write(&file, r#"{"format": 1, "images": {"git": "debian:git"}}"#).unwrap();
    assert_eq!(names.resolve("git").unwrap(), ImageSource::Debian(vec!["git".into()]));
    fs::write(&file, r#"{"format": 2}"#).unwrap();
    assert!(matches!(
        names.add("a", &ImageSource::Base),
        Err(Error::UnknownFormat { format: 2, .. })
    ));
    fs::write(&file, "{").unwrap();
    assert!(matches!(names.list(), Err(Error::CorruptNamesFile { .. })));
}

fn concurrent_writers_lose_no_updates(environment: &TestEnvironment) {
    let names = &ImageNames::new(environment.make_path("store"));
    thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || names.add(&number.to_string(), &ImageSource::Base).unwrap());
        }
    });
    assert_eq!(names.list().unwrap().len(), 8);
}
