//! Recognises file paths by their spelling.

const EXTENSIONS: &str = "\
    adoc astro bak bash bat bazel bzl c cc cfg cjs clj cmake conf cpp cs csproj css csv cts cu \
    cxx dart ejs elm erb erl ex example exs feature fish fs gd gemspec gif glsl go golden gradle \
    graphql groovy h hbs hcl heex hpp hs htm html ini ipynb j2 java jinja jl jpg js json jsonc \
    jsonl jsx kt kts less lock log lua m md mdc mdx mjs mk ml mm mod mts nim nix patch pbxproj \
    pdf php pl plist png po prisma properties proto ps1 py pyi r rake razor rb rs rst sass sbt \
    scala scss sh sln snap sol sql sum svelte svg swift tex tf tmp tmpl toml tpl ts tsv tsx txt \
    typ vim vue xaml xml yaml yml zig zsh \
    avif bats env cshtml dockerfile docx edn entitlements geojson hh hrl icns ico \
    jpeg json5 jsp kdl liquid mmd njk nu pem pptx psm1 pug puml qmd qml resx rego ron \
    storyboard styl tfvars tres tscn twig uxml wasm webmanifest webp wgsl wxml wxss xcconfig \
    xcstrings xlsx \
    R Rmd ahk applescript asm bib bicep cabal cljs cmd cuh drawio ets fsproj fsx gdshader godot \
    gotmpl gql hlsl jsonnet lean lisp mako mli mp3 mp4 ndjson parquet prefab rkt slnx sqlite sv \
    svh tcl templ unity vb vbs vcxproj wav xsd xsl xslt yapf \
    bru csx cue graphqls nuspec pkl psd1 pxd pyx vbproj xcscheme xib \
    aidl blend glb gltf gn ino jar ld neon surql tape ttf woff woff2";
const DOTFILE_NAMES: &str = "\
    aliases bash_aliases bash_profile clang-format clang-tidy env flake8 htaccess mailmap \
    nojekyll profile rspec swiftformat tool-versions zlogin zprofile zshenv";
/// Directories whose files usually have no extension.
const SCRIPT_DIRECTORIES: [&str; 3] = ["bin/", "script/", "scripts/"];
const EXTENSIONLESS_NAMES: &str = "\
    Brewfile Podfile Vagrantfile Taskfile Tiltfile Fastfile CHANGELOG CODEOWNERS Caddyfile Containerfile Dockerfile Gemfile Jenkinsfile \
    Justfile LICENSE Makefile Procfile README Rakefile justfile \
    Pipfile _headers _redirects dockerfile makefile";
const MAX_EXTENSION_BYTES: usize = 8;
/// Receivers whose members resemble file names, as in `console.log` and `res.json`.
const RECEIVERS: &[&str] = &[
    "Math", "console", "math", "meta", "process", "req", "request", "res", "resp", "response",
    "self", "this",
];
const PRODUCT_STEMS: &[&str] =
    &["Alpine", "Chart", "D3", "Express", "Nest", "Next", "Node", "Nuxt", "React", "Three", "Vue"];

/// Returns the path in `word` without a `:line` or `::test` suffix, or `None` if it is not a path.
pub fn parse_path(word: &str) -> Option<&str> {
    let path = word.split([':', '#']).next()?;
    let has_valid_characters = path.chars().all(|character| {
        character.is_alphanumeric() || "._/-@+~[]$".contains(character)
            // Route groups, as in `app/(auth)/page.tsx`.
            || "()".contains(character) && path.contains("/(")
    });
    if !has_valid_characters || !path.contains(char::is_alphabetic) {
        return None;
    }
    let name = get_file_name(path);
    let is_path = match name.rsplit_once('.') {
        _ if name.is_empty() => !path.starts_with('/'),
        Some(("", extension)) => is_dotfile(extension),
        Some((stem, extension)) => {
            let is_member = name == path && RECEIVERS.contains(&stem) && extension.len() > 2;
            let is_product = extension == "js" && PRODUCT_STEMS.contains(&stem)
                || ["llama.cpp", "import.meta.env", "Deno.env", "Bun.env", "os.env"]
                    .contains(&path);
            let is_known = contains_word(EXTENSIONS, extension)
                || stem == ".env"
                || stem.starts_with("Directory.") && ["props", "targets"].contains(&extension)
                || contains_word(EXTENSIONLESS_NAMES, stem)
                || has_directory(path) && is_plausible_extension(extension);
            is_known && !is_member && !is_product
        }
        None if name == "BUILD" => name != path,
        None => {
            contains_word(EXTENSIONLESS_NAMES, name)
                // `.btn-idle/busy` lists CSS classes.
                || path.starts_with('.') && path.split_once('/').is_some_and(|(first, _)| !first.contains('-'))
                || SCRIPT_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
        }
    };
    is_path.then_some(path)
}

/// Returns the components after the last one with a space, if `code` is a path such as
/// `Assets/My Game/Player.cs`. A command starts with a lower-case word, or has options.
pub fn parse_path_with_spaces(code: &str) -> Option<&str> {
    let (first_word, _) = code.split_once(' ')?;
    let (_, tail) = code.rsplit_once(' ')?.1.split_once('/')?;
    let is_path = first_word
        .starts_with(|first: char| first.is_uppercase() || "/~".contains(first))
        && first_word.contains('/')
        && !first_word.contains(['=', '.'])
        && !first_word.contains("bin/")
        && !code.contains(" -")
        && !code.contains(" /");
    parse_path(tail).filter(|_| is_path)
}

/// Returns the end of the path in `code`, if it has a placeholder or backslashes: `<root>/src/a.rs`,
/// `…/a.rs`, `src\a.rs`.
pub fn parse_path_suffix(code: &str) -> Option<&str> {
    let (_, suffix) = [">/", "…/", "\\"].iter().find_map(|marker| code.rsplit_once(marker))?;
    // `\.json` is a regular expression.
    let is_path = !code.contains([' ', '(', '*', '|', '^', '$']) && !suffix.starts_with('.');
    parse_path(suffix).filter(|_| is_path)
}

/// Whether `path` starts with a directory, and not with a host as `example.com/a.b` does.
fn has_directory(path: &str) -> bool {
    path.split_once('/').is_some_and(|(first, _)| !first.trim_start_matches('.').contains('.'))
}

fn is_plausible_extension(extension: &str) -> bool {
    (1..=MAX_EXTENSION_BYTES).contains(&extension.len())
        && extension.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Tells `.gitignore` from a bare extension such as `.json` and a member such as `.length`.
fn is_dotfile(name: &str) -> bool {
    contains_word(DOTFILE_NAMES, name)
        || ["ignore", "rc", "config", "attributes", "modules", "keep", "version"]
            .iter()
            .any(|suffix| name.ends_with(suffix))
}

pub fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `name`, a path or an identifier, follows a naming convention for tests.
pub fn is_test_name(name: &str) -> bool {
    const WORDS: &[&str] =
        &["test", "tests", "spec", "e2e", "conftest", "testdata", "fixtures", "snap", "golden"];
    let has_camel_case_prefix = ["Test", "test"]
        .iter()
        .filter_map(|prefix| name.strip_prefix(prefix))
        .any(|rest| rest.starts_with(char::is_uppercase));
    has_camel_case_prefix
        || name
            .split(['/', '.', '_', '-', ':'])
            .any(|word| WORDS.contains(&word) || word.ends_with("Test") || word.ends_with("Tests"))
}

/// Whether `path` can configure a test runner.
pub fn is_test_configuration(path: &str) -> bool {
    const PREFIXES: &str = "\
        .mocharc .rspec conftest. jest. karma. nextest. phpunit. playwright.config pyproject. \
        pytest. setup.cfg tox. vitest.";
    PREFIXES.split(' ').any(|prefix| get_file_name(path).starts_with(prefix))
}

fn contains_word(words: &str, expected: &str) -> bool {
    // The substring search rejects most words without splitting the list.
    words.contains(expected) && words.split(' ').any(|word| word == expected)
}
