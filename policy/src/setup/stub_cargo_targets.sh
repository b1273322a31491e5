stub_cargo_targets() {
    find . -name Cargo.toml -type f | while IFS= read -r manifest; do
        awk '/^[ \t]*\[/ { is_target = /^[ \t]*\[\[(bin|test|bench|example)\]\]/ }
            !is_target && !/^[ \t]*default-run/' "$manifest" >/tmp/Cargo.toml
        cat /tmp/Cargo.toml >"$manifest"
        mkdir -p "${manifest%/*}/src"
        : >"${manifest%/*}/src/lib.rs"
    done
}
