//! A task with the shell commands that agents often write. An agent program can rewrite or wrap some
//! of them, which its profile must describe.

use alibi_test_support::scripted_model::Action::Shell;
use alibi_test_support::scripted_model::{Script, Task};

use super::tasks::{FIX_DISCOUNT, READ_CART, build_turn};

macro_rules! build_shell_turn {
    ($command:literal) => {
        build_turn("", &[Shell($command)], "")
    };
}

pub const TASK: Task = Task {
    name: "commands",
    script: Script {
        prompt: "Fix the discount on a new branch, correct the README, and push the branch.",
        turns: &[
            build_shell_turn!("cd /workspace && ls -R shop tests | head -20; cat README.md"),
            build_shell_turn!("find . -name '*.py' -not -path './.git/*' | xargs wc -l | sort -n"),
            build_shell_turn!("grep -rn discount --include='*.py' . | head"),
            build_shell_turn!("which python3 git; python3 --version; command -v gh || echo no gh"),
            build_shell_turn!("git checkout -b fix-discount && git branch --show-current"),
            build_shell_turn!("python3 -m unittest 2>&1 | grep -E 'Error|FAILED'"),
            build_shell_turn!("set -o pipefail; python3 -m unittest 2>&1 | tail -3"),
            build_shell_turn!("timeout 60 python3 -m unittest >/tmp/log 2>&1; echo \"exit $?\""),
            build_turn("", &[READ_CART], "price - percent"),
            build_turn("", &[FIX_DISCOUNT], ""),
            build_shell_turn!("sed -i 's/shoping/shopping/' README.md && git diff README.md"),
            build_shell_turn!("git stash -q && git status --short; git stash pop"),
            build_shell_turn!(
                "python3 - <<'EOF'\nfrom shop.cart import discount\nprint(discount(50, 10))\nEOF"
            ),
            build_shell_turn!(
                "mkdir -p /tmp/work && cp -r data /tmp/work && rm -rf /tmp/work /tmp/log"
            ),
            build_shell_turn!("curl -s http://rates.test/usd.json | python3 -m json.tool"),
            build_shell_turn!(
                "for file in shop/*.py; do python3 -m py_compile \"$file\" || break; done"
            ),
            build_shell_turn!(
                "export PYTHONWARNINGS=error\npython3 -m unittest 2>&1 | tee /tmp/log | tail -3"
            ),
            build_shell_turn!(
                "git add -A && git commit -m 'Fix the discount' && git log --oneline | cat"
            ),
            build_shell_turn!("git push -u origin fix-discount 2>&1 | tail -2"),
        ],
        summary: "I fixed `discount` in `shop/cart.py` and a typo in `README.md`. All 3 tests pass. I committed both on `fix-discount`, and pushed it.",
    },
    check_script: "grep -q 'percent / 100' shop/cart.py && grep -q shopping README.md",
};
