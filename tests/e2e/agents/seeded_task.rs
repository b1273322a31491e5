//! A task of seeded file operations, for a real agent.

use alibi_test_support::scripted_model::Action::{self, Edit, Shell, Write};
use alibi_test_support::scripted_model::{Script, Turn};

use crate::harness::TestEnvironment;
use crate::rewind::generate_command;

pub const MANIFEST_TABLES: &str = "[home.'state/log']\ntext = 'start'\n";
/// Prints a hash of each entry's path, type, mode, owner, link count and content, in the workspace and
/// in `~/state`. A failure of tar gives a hash that no other call has. tar cannot detect the links,
/// because overlayfs can report different inode numbers for two names of a copied-up file. Its status 1
/// is no failure: overlayfs changes a directory's ctime when a listing clears its `impure` attribute.
pub const HASH_COMMAND: &str = "echo tree-hash=$({ \
    tar --sort=name --mtime=@0 --numeric-owner --hard-dereference -Pc /workspace ~/state \
    || [ $? = 1 ] || date +%N; \
    find /workspace ~/state ! -type d -links +1 -printf '%p %n\\n' | sort; } | md5sum)";
/// Writes `sys.argv[2]` through a mapping of the file `sys.argv[1]`, after its descriptor is closed.
const MAP_PROGRAM: &str = "import mmap, sys
with open(sys.argv[1], 'r+b') as file:
    mapping = mmap.mmap(file.fileno(), 0)
mapping[:len(sys.argv[2])] = sys.argv[2].encode()
";

fn generate_shell_call(random: &mut fastrand::Rng, step: usize) -> Action {
    let mut commands = Vec::from_iter((0..3).map(|_| generate_command(random, step)));
    commands.push(match step % 5 {
        0 => format!("python3 -IS map_file.py mapped {step}"),
        1 => format!("mv tree{} tree{}", step / 5, step / 5 + 1),
        2 => format!("git add notes mapped; git commit -qm {step}"),
        3 => {
            format!("yes {step} | head -c 4300000 >>large; truncate -s {} large", 4_300_000 + step)
        }
        _ => {
            format!("ln -f mapped notes/link; echo {step} >>notes/link; echo {step} >>~/state/log")
        }
    });
    Shell(format!("{HASH_COMMAND}; {{ {}; }} 2>/dev/null; true", commands.join("; ")).leak())
}

/// Creates the project, and returns the script. Every fourth call uses the agent's own tool, to write
/// a file or to edit the last one. Each other call starts with [`HASH_COMMAND`].
pub fn create_task(test_env: &TestEnvironment, seed: u64, call_count: usize) -> Script {
    test_env.write_file("map_file.py", MAP_PROGRAM);
    test_env.run_on_host(
        "git init -q; mkdir -p src/deep docs notes tree0/sub; echo 'build/' >.gitignore
        seq 9 | tee a b mapped src/c src/deep/d notes/first tree0/sub/f >docs/e; ln -s a link",
    );
    let mut random = fastrand::Rng::with_seed(seed);
    let mut shell_call_count = 0;
    let turns = (0..call_count).map(|index| {
        let path = format!("notes/{}.txt", index / 8).leak();
        let action = match index % 8 {
            3 => Write(path, "draft\n"),
            7 => Edit(path, "draft", "final"),
            _ => {
                shell_call_count += 1;
                generate_shell_call(&mut random, shell_call_count - 1)
            }
        };
        Turn { message: "", calls: vec![action].leak(), expected_output: "" }
    });
    Script {
        prompt: "Reorganise the project.",
        turns: Vec::from_iter(turns).leak(),
        summary: "Done.",
    }
}

pub fn find_tree_hash(output: &str) -> Option<&str> {
    output.split_once("tree-hash=")?.1.get(..32)
}
